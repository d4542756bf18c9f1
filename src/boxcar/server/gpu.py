"""Which GPU a server uses, and getting a detector ready for it."""

import logging

from boxcar.backends.gpus import Gpu, visible_gpus
from boxcar.backends.registry import backend_of
from boxcar.core.errors import ServerError
from boxcar.server.installation import Installation
from boxcar.server.mirror import Release

log = logging.getLogger(__name__)

_ON_CPU = "To serve on the CPU, build with --device cpu."


def pick_gpu(gpus: list[Gpu], asked: int | None) -> Gpu:
    if not gpus:
        raise ServerError(
            "A GPU is asked for, but nvidia-smi finds none. In Docker, pass --gpus all and "
            f"install the NVIDIA Container Toolkit. {_ON_CPU}"
        )
    if asked is None:
        return max(gpus, key=lambda gpu: gpu.free_mib)
    for gpu in gpus:
        if gpu.number == asked:
            return gpu
    listed = ", ".join(f"{gpu.number} ({gpu.name})" for gpu in gpus)
    raise ServerError(f"There is no GPU {asked}. Pass one of these as --gpu: {listed}.")


class GpuChoice:
    """Made once, when the first detector needs a GPU."""

    def __init__(self, installation: Installation, asked: int | None) -> None:
        self._installation = installation
        self._asked = asked
        self.chosen: Gpu | None = None
        self._launched = False

    def require(self) -> Gpu:
        if self.chosen is None:
            gpu = pick_gpu(visible_gpus(), self._asked)
            if self._installation.embedded:
                raise ServerError(
                    "The embedded Triton has no GPU backends. Use the container: "
                    f"docker compose --profile gpu up. {_ON_CPU}"
                )
            if self._launched:
                raise ServerError("This server was started without a GPU. Start it again.")
            log.info("Using GPU %d: %s, with %d MiB free.", gpu.number, gpu.name, gpu.free_mib)
            self.chosen = gpu
        return self.chosen

    def prepare(self, release: Release) -> None:
        backend = backend_of(release.manifest)
        if backend.device == "gpu":
            gpu = self.require()

            def check() -> None:
                from boxcar.server.detector_check import check_detector

                check_detector(release, self._installation, gpu.environment)

            backend.prepare(release.graph, release.manifest, gpu, check)

    def environment(self) -> dict[str, str]:
        """For Triton, which would otherwise put an instance on every GPU."""
        self._launched = True
        return self.chosen.environment if self.chosen else {}
