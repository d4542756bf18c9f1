"""The reaper's program: once boxcar is dead, it kills process groups and deletes files.

Each message on its link has the whole list of what to clean up. It uses only the standard library,
to stay small.
"""

import glob
import os
import shutil
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

_EXIT_SECONDS = 1  # for killed processes to stop writing files


def delete(pattern: str) -> None:
    """Deletes the files and folders that match a glob pattern."""
    for path in glob.glob(pattern):  # noqa: PTH207  # `Path.glob` takes no absolute pattern
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            Path(path).unlink()


def _wait_for(group: int, seconds: float) -> None:
    """Raises ProcessLookupError as soon as the process group is empty."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        os.killpg(group, 0)
        time.sleep(0.02)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # a service manager sends these to every process
    link, groups, patterns = Connection(0), dict[int, float](), list[str]()
    with suppress(EOFError, OSError):
        while True:
            groups, patterns = link.recv()
    for group, seconds in sorted(groups.items(), key=lambda item: item[1]):
        with suppress(OSError):
            _wait_for(group, seconds)
            os.killpg(group, signal.SIGKILL)
    for group in groups:
        with suppress(OSError):
            _wait_for(group, _EXIT_SECONDS)
    for pattern in patterns:
        delete(pattern)


if __name__ == "__main__":
    main()
