"""Running work on a GPU in a process of its own, so that the GPU is free again when it ends."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from boxcar.core.errors import ServerError

MAX_SECONDS = 3600


class ChildError(ServerError):
    """A child process failed. The message is the last line that it wrote to stderr."""

    def __init__(self, errors: str, status: int) -> None:
        self.lines = re.sub(r"\x1b\[[0-9;]*m", "", errors).strip().splitlines()
        """Every line that the process wrote to stderr."""
        super().__init__(self.lines[-1][:600] if self.lines else f"exit status {status}")


def run_module(
    module: str,
    arguments: Sequence[object],
    environment: Mapping[str, str],
    on_line: Callable[[str], object] | None = None,
) -> str:
    """Runs a module with `python -m`, and returns the last line that it printed."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    line = ""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | environment
        ) as child,
    ):
        started = time.monotonic()
        deadline = threading.Timer(MAX_SECONDS, child.kill)
        deadline.daemon = True
        deadline.start()
        try:
            for line in child.stdout or ():
                if on_line:
                    on_line(line.strip())
        except BaseException:
            child.kill()
            raise
        finally:
            deadline.cancel()
        if time.monotonic() - started >= MAX_SECONDS:
            raise ChildError(f"it did not end within {MAX_SECONDS // 60} minutes", 1)
        if child.wait():
            errors.seek(0)
            raise ChildError(errors.read(), child.returncode)
    return line.strip()
