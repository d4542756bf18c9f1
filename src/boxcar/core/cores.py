"""How many cores this process may really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

CORES_PER_IMAGE = 8  # one image does not speed up much past this


def usable_cores() -> int:
    """The number of cores in the affinity mask, or a cgroup's CPU quota if that is lower."""
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    else:
        allowed = os.cpu_count() or 1
    quota = min(cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")), default=allowed)
    return max(1, min(allowed, math.floor(quota + 0.5)))


def cgroup_quotas(membership: Path, root: Path) -> Iterator[float]:
    """Each CPU quota, in cores, set on this process's cgroup or on one above it."""
    for line in _text(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                words = _text(root / level / "cpu.max").split()
            elif "cpu" in controllers.split(","):
                folder = root / "cpu" / level
                words = [_text(folder / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
            else:
                break
            if len(words) == 2 and all(word.isdigit() for word in words):
                yield int(words[0]) / int(words[1])


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
