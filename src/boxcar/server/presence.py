"""A record of this user's running servers, so that a command can find them without a URL."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from boxcar.core.cache import cache_directory, locked
from boxcar.core.contract import DEFAULT_URL
from boxcar.core.files import write_atomically

_STALE_SECONDS = 60


class Presence(NamedTuple):
    """The URLs of one running server."""

    url: str
    status_url: str
    """The metrics port's URL. It has the status route with `--direct` too, and needs no key."""
    tls_url: str = ""
    """With TLS, the public URL. `url` is then a plain port for boxcar's own commands."""


@contextmanager
def announced(repository: Path, presence: Presence) -> Iterator[None]:
    """Records this server in the user's cache, in a file that is locked while it lives."""
    with ExitStack() as stack:
        with suppress(OSError):  # with no cache to write to, commands need --url
            folder = cache_directory("servers")
            for other in folder.iterdir():
                if not _is_locked(other) and time.time() - other.stat().st_mtime > _STALE_SECONDS:
                    other.unlink()
            path = folder / f"{_key(repository)}-{os.urandom(4).hex()}"
            write_atomically(path, " ".join(presence), durable=False)
            stack.callback(path.unlink, missing_ok=True)
            stack.enter_context(locked(path))
        yield


def servers_of(repository: Path) -> list[Presence]:
    return _servers(f"{_key(repository)}-*")


def default_url() -> str:
    """The URL for a command without `--url`.

    If the server on the default port has TLS, this is its plain port on loopback.
    """
    secured = DEFAULT_URL.replace("http:", "https:")
    return next((each.url for each in _servers("*") if each.tls_url == secured), DEFAULT_URL)


def _servers(pattern: str) -> list[Presence]:
    found = []
    with suppress(OSError, RuntimeError):  # the last is for a user with no home
        for path in sorted(cache_directory("servers").glob(pattern)):
            with suppress(OSError, TypeError):
                if _is_locked(path):
                    found.append(Presence(*path.read_text().split()))
    return found


def _key(repository: Path) -> str:
    return hashlib.sha256(os.fsencode(repository.resolve())).hexdigest()[:16]


def _is_locked(path: Path) -> bool:
    with suppress(BlockingIOError), locked(path, shared=True, wait=False):
        return False
    return True
