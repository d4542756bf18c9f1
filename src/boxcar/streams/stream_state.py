"""What the event store keeps of a stream, so that the stream can resume after a restart."""

from __future__ import annotations

import hashlib
import os
import secrets
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field

from boxcar.streams.sources.source import Source
from boxcar.streams.stages.counts import Series
from boxcar.streams.stages.places import Place

_IDENTIFYING_BYTES = 2**16


class Progress(BaseModel):
    """How far a recording has been played."""

    recording: str
    """The recording's hash, from `identity_of`."""
    play: str = Field(default_factory=lambda: secrets.token_hex(6))
    """A random id for this playing of it. It starts the ids of its frames' events."""
    frames: int = 0
    is_finished: bool = False


class StreamState(BaseModel):
    """A stream's row in the store, as JSON. The fields' names are part of the stored format."""

    next_track_id: int = 1
    """No track has had this id or a higher one."""
    counts: list[tuple[Series, int]] = []
    places: list[Place] = []
    directions: dict[str, tuple[str, str]] = {}
    """The two direction names of each line that has seen a frame, by the line's id."""
    last_event: str | None = None
    """The id of its latest zone or line event."""
    closing: dict[str, Any] | None = None
    """The event to publish after a kill, with a `left` for each open visit. It has no ids yet."""
    progress: Progress | None = None
    model: str | None = None
    """The detector that it used last."""
    secret: str = Field(default_factory=secrets.token_hex)
    """The key of its revisions' hash, so that a password cannot be guessed from a revision."""


def identity_of(source: Source) -> str:
    """Returns a hash of a source's URL, or of a file's size and first bytes.

    A file that is moved or copied keeps its hash, so it is not played again.
    """
    known = os.fsencode(source.location)
    if source.kind == "file":
        with suppress(OSError), open(source.location, "rb") as file:  # noqa: PTH123
            known = b"%d " % os.fstat(file.fileno()).st_size + file.read(_IDENTIFYING_BYTES)
    return hashlib.sha256(known).hexdigest()[:16]
