"""Writing files so that a kill leaves the old one or the new, and hashing them."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def is_stream(path: Path) -> bool:
    """Whether the path is a pipe or a device, such as /dev/stdout, which must not be replaced."""
    named = os.path.normpath(path.absolute()).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return named or (path.exists() and not (path.is_file() or path.is_dir()))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes `path`'s place if the block succeeds."""
    if is_stream(path):
        yield path
        return
    path = path.resolve()  # a link stays, and its target changes
    partial = path.with_name(f".{path.stem[:50]}.{os.urandom(4).hex()}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.filename == str(partial):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(
    path: Path, content: bytes | str, durable: bool = True, private: bool = False
) -> None:
    """Replaces the file in one step.

    With `durable` it waits for the disk, to outlast a power cut.
    """

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags, 0o600 if private else 0o666)

    with replacing(path) as partial, open(partial, "ab", opener=opener) as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if durable and not is_stream(path):
            file.flush()
            os.fsync(file.fileno())


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    for relative, content in files.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        (folder / relative).write_bytes(content)
