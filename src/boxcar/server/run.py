"""One run of Triton under the supervisor, with a folder of its own.

So a load that was under way on an earlier run cannot change the next one's files.
"""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from boxcar.core.cache import locked
from boxcar.core.contract import BLANK, is_step
from boxcar.ingress.messages import MAX_PROTOBUF_BYTES
from boxcar.processes.reaper import Reaper
from boxcar.server.copies import Copies, Copy
from boxcar.server.gpu import GpuChoice
from boxcar.server.installation import Installation
from boxcar.server.listeners import Listeners
from boxcar.server.loading import Loader
from boxcar.server.mirror import Mirror
from boxcar.server.process import TritonProcess
from boxcar.server.watchdog import Processes

_RECLAIM_SECONDS = 30  # under a steady flow of large images, shared memory only grows again


class Run:
    """One Triton process, with its folder of models, its loader and its steps' processes.

    `TritonSupervisor` makes a new one for each start of Triton, and calls `scan` on every turn of
    its loop. Whatever a run holds is released when its process ends.
    """

    def __init__(
        self,
        installation: Installation,
        reaper: Reaper,
        copies: Copies,
        served: Sequence[Copy],
        listeners: Listeners,
        gpu: GpuChoice,
        takes_own_models: bool,
        load_timeout: float,
        variables: Mapping[str, str],
    ) -> None:
        self._copies = copies
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=copies.scratch))
        self._mirror = mirror = Mirror(folder, is_direct=listeners.ports is not None)
        for each in served:
            mirror.write(each)
        # Completing configs starts every step twice, and only users' own models may need it.
        flags = [] if takes_own_models else ["--disable-auto-complete-config"]
        if not installation.embedded and installation.has_flag("--http-max-input-size"):
            # It is fixed at the launch, and a later version may take larger images.
            flags.append(f"--http-max-input-size={MAX_PROTOBUF_BYTES}")
        environment = {**gpu.environment(takes_own_models), **variables}
        self.triton = TritonProcess(
            installation, reaper, mirror.root, listeners, flags, environment
        )
        self.triton.resources.callback(shutil.rmtree, folder, ignore_errors=True)
        # The scratch folder may have been deleted and made again, which loses its lock.
        self.triton.resources.enter_context(locked(copies.scratch, shared=True))
        self.loader = Loader(self.triton, mirror, load_timeout)
        self.processes = Processes(self.triton)
        self.takes_own_models = takes_own_models
        self.repairs = 0
        self.bloated: set[str] = set()
        """The steps that are to be reloaded, because they have grown and /dev/shm is short."""
        self._reclaimed_at = 0.0

    def scan(self) -> None:
        self.processes.refresh()
        if time.monotonic() - self._reclaimed_at > _RECLAIM_SECONDS:
            self.bloated = {
                each for each in self.processes.bloated() if each == BLANK or is_step(each)
            }
            self._reclaimed_at = time.monotonic() if self.bloated else self._reclaimed_at

    def is_whole(self) -> bool:
        return self._copies.is_whole() and (self._mirror.root / BLANK).exists()
