"""Keeping one large request from using up /dev/shm.

Triton copies each request into a region of the instance that handles it, before any of boxcar's
limits can see it. A region grows to fit, and never shrinks.
"""

from __future__ import annotations

import logging
import math
import resource
import shutil
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import psutil

from boxcar.core.contract import BLANK, STEPS
from boxcar.core.errors import BoxcarError
from boxcar.core.manifest import Manifest
from boxcar.server.process import TritonProcess

log = logging.getLogger(__name__)

_SHM = Path("/dev/shm")
_GROWN_BYTES = 16 * 2**20
_CROWDED_PAUSE_SECONDS = 30


def region_bytes_needed(manifest: Manifest) -> int:
    """Growing adds a whole request to what is there, and an image may come as base64."""
    image = 3 * manifest.limits.max_image_bytes
    batch = 3 * manifest.batching.max_batch * manifest.resize.input_bytes
    return max(image, batch) + _GROWN_BYTES


class SharedMemory:
    def __init__(self, triton: TritonProcess, shares_triton: bool) -> None:
        """`shares_triton` is for a server with users' own models, whose needs are not known."""
        self._triton = triton
        self._shares_triton = shares_triton
        self._needed = 0
        self._crowded_at = -math.inf

    def fit_to(self, manifests: Collection[Manifest]) -> None:
        """Caps every region, so that a body far past the limits fails without taking any room."""
        self._needed = max(map(region_bytes_needed, manifests), default=0)
        if self._shares_triton:
            return
        cap = max(self._needed, shutil.disk_usage(_SHM).total // 4)
        with suppress(BoxcarError, OSError, ValueError):  # Triton is gone, or has a lower ceiling
            ceiling = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
            resource.prlimit(self._triton.pid, resource.RLIMIT_FSIZE, (cap, ceiling))

    def reclaim(self, reload: Callable[[str], None]) -> bool:
        """Reloads the models whose regions grew too far. Returns whether there were any."""
        sizes = self._grown_regions()
        if not sizes:
            return False
        oversized = {region for region, size in sizes.items() if size > self._needed}
        crowded = self._is_crowded(sum(sizes.values()))
        if not (oversized or crowded):
            return False
        models = {
            model
            for region, model in self._owners(sizes).items()
            if region in oversized or (crowded and model.endswith((STEPS[0], BLANK)))
        }
        for model in sorted(models):
            log.warning("Reloading %s, to free the shared memory that large requests took.", model)
            try:
                reload(model)
            except BoxcarError as error:
                log.warning("That failed: %s", error)
        self._crowded_at = time.monotonic()
        return bool(models)

    def _grown_regions(self) -> dict[str, int]:
        sizes = {}
        for region in _SHM.glob(f"{self._triton.shm_prefix}*"):
            with suppress(OSError):
                sizes[region.name] = region.stat().st_size
        return {name: size for name, size in sizes.items() if size > _GROWN_BYTES}

    def _is_crowded(self, grown_bytes: int) -> bool:
        # Under a steady flow of large images the regions only grow again, so this is not hurried.
        if time.monotonic() - self._crowded_at < _CROWDED_PAUSE_SECONDS:
            return False
        return grown_bytes > shutil.disk_usage(_SHM).free

    def _owners(self, regions: Collection[str]) -> dict[str, str]:
        """The model of each region, of those that are boxcar's. An instance's command has both."""
        owners = {}
        for process in self._triton.processes()[1:]:
            with suppress(psutil.Error, ValueError):
                _, entry, region, *_ = process.cmdline()
                model = Path(entry).parent.parent.name
                if region in regions and (model == BLANK or model.endswith(STEPS)):
                    owners[region] = model
        return owners
