"""The flags of `boxcar detect` for tracks, zones and lines."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from boxcar.cli.flags import together
from boxcar.core.errors import UsageError, needs_extra, quoted

if TYPE_CHECKING:
    from boxcar.streams.stream import Stream

tracking_flags: Callable[[Any], Any] = together(
    click.option("--track", is_flag=True, help="Give each object in a video a track_id."),
    click.option(
        "--zone", multiple=True, metavar="NAME=X,Y,X,Y,X,Y", help="Count visits to a polygon."
    ),
    click.option("--line", multiple=True, metavar="NAME=X,Y,X,Y", help="Count crossings."),
    click.option("--dwell", metavar="SECONDS", help="Report a stay this long in a --zone."),
    click.option(
        "--streams",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Take a stream's model, options, zones and lines from here.",
    ),
    click.option("--stream", metavar="ID", help="Which one, if --streams has several."),
)


def stream_from(flags: dict[str, Any]) -> Stream | None:
    """Removes the tracking flags from `flags`, and returns them as a stream's settings.

    Returns None if none was given.
    """
    track, zones, lines, dwell = map(flags.pop, ("track", "zone", "line", "dwell"))
    file, name = flags.pop("streams"), flags.pop("stream")
    if name and not file:
        raise UsageError("--stream goes with --streams FILE.")
    if dwell and not zones:
        raise UsageError("--dwell goes with --zone.")
    if not (track or zones or lines or file):
        return None
    with needs_extra("media"):
        from boxcar.streams.sources.source import Source
        from boxcar.streams.stream import Stream

    given = {
        "track": track,
        "zones": {k: {"polygon": at, "dwell": dwell} for k, at in _shapes("--zone", zones).items()},
        "lines": {k: {"points": at} for k, at in _shapes("--line", lines).items()},
    }
    own = Stream.of(given | {"id": "video", "source": "video"}, lambda at: Source("file", at, at))
    if not file:
        return own
    stored = _stored(file, name)
    merged = {
        "track": stored.track or own.track,
        "zones": stored.zones | own.zones,
        "lines": stored.lines | own.lines,
        "collect": None,
    }
    return stored.model_copy(update=merged)


def _shapes(flag: str, typed: Sequence[str]) -> dict[str, list[list[str]]]:
    shapes = {}
    for text in typed:
        name, _, points = text.rpartition("=")
        numbers = re.findall(r"[^\s,;()\[\]]+", points)
        if not name.strip() or len(numbers) % 2:
            raise UsageError(
                f"{flag} takes a name and points in fractions of the picture, like "
                f"gate=0,0.5,1,0.5; not {quoted(text)}."
            )
        if name.strip() in shapes:
            raise UsageError(f"{flag} {quoted(name.strip())} is given twice. Rename one.")
        shapes[name.strip()] = [numbers[at : at + 2] for at in range(0, len(numbers), 2)]
    return shapes


def _stored(file: Path, name: str | None) -> Stream:
    """Reads one stream from a streams file, with the changes in the overlay beside it."""
    from boxcar.streams.overlay import Overlay, overlay_beside
    from boxcar.streams.streams_file import StreamsFile

    streams = Overlay.read(overlay_beside(file), StreamsFile.read(file).streams).streams()
    if name is None and len(streams) == 1:
        (name,) = streams
    if name not in streams:
        raise UsageError(f"Pass --stream with one of the ids in {file}: {', '.join(streams)}.")
    return streams[name]
