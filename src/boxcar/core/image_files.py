"""From command-line arguments to the files to detect in."""

import glob
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from boxcar.core.errors import UsageError

STDIN = "-"
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif"}
    | {".tif", ".tiff", ".avif", ".heic", ".heif"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts"}
)


def is_video(file: str) -> bool:
    return Path(file).suffix.lower() in VIDEO_SUFFIXES


def find_files(
    arguments: Iterable[str],
    skip_folders: Collection[Path] = (),
    suffixes: Collection[str] = IMAGE_SUFFIXES | VIDEO_SUFFIXES,
) -> list[str]:
    """Each file once, however many names lead to it. A missing one stays, to fail in its turn."""
    skipped = {folder.resolve() for folder in skip_folders}
    seen: set[str] = set()
    files = []
    for argument in arguments:
        for file in _expanded(argument, skipped, suffixes):
            real = os.path.realpath(file)
            if real not in seen:
                seen.add(real)
                files.append(file)
    return files


def listed_paths(listing: bytes) -> list[str]:
    """Paths from `find`, `find -print0` or a file of them."""
    listing = listing.removeprefix(b"\xef\xbb\xbf")
    lines = listing.split(b"\0") if b"\0" in listing else listing.splitlines()
    return [os.fsdecode(line) for line in lines if line.strip()]


def _expanded(argument: str, skipped: set[Path], suffixes: Collection[str]) -> list[str]:
    if os.path.isdir(argument):  # noqa: PTH112  # Path would raise for a name that is too long
        found = list(_walk(argument, skipped, suffixes))
    elif os.path.lexists(argument) or not any(mark in argument for mark in "*?["):
        return [argument]
    else:
        matches = sorted(glob.iglob(str(Path(argument).expanduser()), recursive=True))  # noqa: PTH207
        found = [
            file
            for match in matches
            if skipped.isdisjoint(Path(match).resolve().parents)
            for file in (_walk(match, skipped, suffixes) if Path(match).is_dir() else [match])
            if Path(file).suffix.lower() in suffixes
        ]
    if not found:
        raise UsageError(f"There are no images at {argument}. Check the path.")
    return found


def _walk(top: str, skipped: set[Path], suffixes: Collection[str]) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise error

    for folder, subfolders, names in os.walk(top, onerror=refuse):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(".") and Path(folder, name).resolve() not in skipped
        )
        for name in sorted(names):
            # Hidden files include the `._photo.jpg` that macOS leaves, which are not images.
            if not name.startswith(".") and Path(name).suffix.lower() in suffixes:
                yield str(Path(folder, name))
