"""Reading Triton's output: passing it on, and finding in it why a start failed."""

import logging
import re
import threading
from collections import deque
from typing import IO

log = logging.getLogger("boxcar.triton")

_PREFIX = re.compile(r'([IWE])\d{4} [\d:.]+ +\d+ \S+\] "?(.*?)"?$')
# True of every machine without a GPU, and of every damaged upload.
_HARMLESS = re.compile(r"CUDA|cuda|pinned memory|Pinned memory|Corrupt JPEG|libpng|\[ WARN")


class TritonLog:
    def __init__(self, output: IO[bytes]) -> None:
        self._errors: deque[str] = deque(maxlen=50)
        self._last: deque[str] = deque(maxlen=3)
        self.passes_errors_on = False
        """Off during a start, whose failure is told in one message."""
        self._reader = threading.Thread(target=self._read, args=(output,), daemon=True)
        self._reader.start()

    def reason(self) -> str:
        """Triton's own words on what went wrong."""
        self._reader.join(0.5)
        loads = [line for line in self._errors if "failed to load" in line]
        chosen = loads[:1] or list(self._errors)[-1:] or list(self._last)
        return without_traceback(" ".join(chosen)) or "it gave no reason"

    def _read(self, output: IO[bytes]) -> None:
        with output:
            for raw in output:
                line = raw.decode(errors="replace").rstrip()
                match = _PREFIX.match(line)
                level, message = match.groups() if match else ("", line)
                self._last.append(message)
                failed = level == "E" and (
                    "failed to load" in message or not _HARMLESS.search(message)
                )
                if failed:
                    self._errors.append(message)
                log.log(
                    logging.WARNING if failed and self.passes_errors_on else logging.DEBUG, message
                )


def without_traceback(message: str) -> str:
    return " ".join(re.split(r"(?:\\n|\n)+At:", message)[0].replace("\\n", " ").split())[:600]
