"""Numbers of bytes, as people type and read them."""

import re

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def bytes_in(text: str) -> int:
    """Parses a size such as 4096, 100kB or 1.5 GiB. Raises `ValueError` for anything else."""
    match = re.fullmatch(r"([0-9]+\.?[0-9]*) ?([kmg]i?)?b?", text.strip().lower())
    if match is None:
        raise ValueError(f"{text} is not a size, like 4096, 100kB or 10MiB.")
    return round(float(match[1]) * _UNITS[match[2] or ""])


def size_text(count: int) -> str:
    for name, unit in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= unit:
            return f"{round(count / unit, 1):g} {name}"
    return f"{count} bytes"
