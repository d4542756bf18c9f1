"""Describing the machine that a measurement was made on."""

import os
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from boxcar.core.cores import usable_cores


def describe_machine() -> dict[str, Any]:
    cpu = platform.processor() or platform.machine()
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            cpu = named[1]
    return {
        "cpu": cpu,
        "cores": usable_cores(),
        "memory_mib": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20,
        "system": platform.platform(),
        "python": platform.python_version(),
        "boxcar": version("boxcar"),
    }


def proportional_mib(pids: Iterable[int]) -> float:
    """These processes' memory as PSS, which splits each shared page among those that map it."""
    kibibytes = 0
    for pid in pids:
        with suppress(OSError):
            rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
            kibibytes += sum(map(int, re.findall(r"^Pss: +(\d+)", rollup, re.MULTILINE)))
    return kibibytes / 1024
