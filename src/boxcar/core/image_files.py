"""From command-line arguments to the files to detect in."""

import glob
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from boxcar.core.errors import UsageError

STDIN = "-"
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif"}
    | {".tif", ".tiff", ".avif", ".heic", ".heif", ".hif"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx"}
    | {".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".flv", ".wmv", ".asf"}
    | {".ogv", ".mxf", ".dv", ".dav", ".rm", ".rmvb", ".y4m", ".ivf", ".mjpeg", ".mjpg"}
    | {".h264", ".264", ".h265", ".265", ".hevc"}
)
_SUFFIXES_SHOWN = 5


class Listing(NamedTuple):
    """The files that some arguments name, and those that were passed over."""

    files: list[str]
    left_out: list[str]
    """Files in the folders and globs whose suffix is not one of those asked for."""

    def describe_left_out(self) -> str:
        """Counts the files that were left out by suffix, such as "2 .txt, 1 .xml"."""
        counts = Counter(Path(file).suffix.lower() or "with no suffix" for file in self.left_out)
        shown = [f"{count} {suffix}" for suffix, count in counts.most_common(_SUFFIXES_SHOWN)]
        return ", ".join(shown) + (", and others" if len(counts) > _SUFFIXES_SHOWN else "")


def find_images(folder: Path) -> list[Path]:
    return [Path(file) for file in find_files([str(folder)], suffixes=IMAGE_SUFFIXES).files]


def find_files(
    arguments: Iterable[str],
    skip_folders: Collection[Path] = (),
    suffixes: Collection[str] = IMAGE_SUFFIXES | VIDEO_SUFFIXES,
) -> Listing:
    """Lists each file once, however many names lead to it.

    A missing file or an unreadable folder stays in the list, so that it is reported as a failure.
    """
    skipped = {folder.resolve() for folder in skip_folders}
    files: dict[str, str] = {}
    left_out: dict[str, str] = {}
    for argument in arguments:
        listing = _expanded(argument, skipped, suffixes)
        for names, by_real_path in ((listing.files, files), (listing.left_out, left_out)):
            for name in names:
                by_real_path.setdefault(os.path.realpath(name), name)
    others = [name for real_path, name in left_out.items() if real_path not in files]
    return Listing(list(files.values()), others)


def listed_paths(listing: bytes) -> list[str]:
    """Paths from `find`, `find -print0` or a file of them."""
    listing = listing.removeprefix(b"\xef\xbb\xbf")
    lines = listing.split(b"\0") if b"\0" in listing else listing.splitlines()
    return [os.fsdecode(line) for line in lines if line.strip()]


def _expanded(argument: str, skipped: set[Path], suffixes: Collection[str]) -> Listing:
    unreadable: list[str] = []
    if os.path.isdir(argument):  # noqa: PTH112  # Path would raise for a name that is too long
        found = list(_walk(argument, skipped, unreadable))
    elif os.path.lexists(argument) or not any(mark in argument for mark in "*?["):
        return Listing([argument], [])
    else:
        matches = sorted(glob.iglob(str(Path(argument).expanduser()), recursive=True))  # noqa: PTH207
        found = [
            file
            for match in matches
            if skipped.isdisjoint(Path(match).resolve().parents)
            for file in (_walk(match, skipped, unreadable) if Path(match).is_dir() else [match])
        ]
    listing = Listing(
        [file for file in found if Path(file).suffix.lower() in suffixes] + unreadable,
        [file for file in found if Path(file).suffix.lower() not in suffixes],
    )
    if not listing.files:
        others = f", only other files ({listing.describe_left_out()})" if listing.left_out else ""
        raise UsageError(f"There are no images at {argument}{others}. Check the path.")
    return listing


def _walk(top: str, skipped: set[Path], unreadable: list[str]) -> Iterator[str]:
    for folder, subfolders, names in os.walk(top, onerror=lambda e: unreadable.append(e.filename)):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(".") and Path(folder, name).resolve() not in skipped
        )
        # Hidden files include the `._photo.jpg` that macOS leaves, which are not images.
        yield from (str(Path(folder, name)) for name in sorted(names) if not name.startswith("."))
