"""Which low precisions this CPU has instructions for."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

_VNNI, _BF16 = {"avx512_vnni", "avx_vnni", "amx_int8"}, {"avx512_bf16", "amx_bf16"}


def has_bf16() -> bool:
    return bool(_BF16 & cpu_flags())


def has_vnni() -> bool:
    return bool(_VNNI & cpu_flags())


def int8_sums_overflow() -> bool:
    """Without VNNI, an x86 CPU adds pairs of products in 16 bits, which 8-bit weights overflow."""
    return bool(cpu_flags()) and not has_vnni()  # only x86 lists flags


@cache
def cpu_flags() -> frozenset[str]:
    with suppress(OSError):
        if line := re.search(r"^flags.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return frozenset(line[0].split())
    return frozenset()


def faster_precisions() -> str | None:
    """A hint that names the precisions faster than FP32. None if this CPU has none."""
    ways = []
    if has_bf16():
        ways.append("--precision bf16")
    if has_vnni():
        ways.append("--precision int8 --calibration DIR")
    if not ways:
        return None
    return (
        f"This CPU can run faster with {' or '.join(ways)}. Boxes move a little, and "
        "`boxcar eval` shows what that costs."
    )
