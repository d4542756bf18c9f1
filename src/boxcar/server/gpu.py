"""Which GPU a server uses, and getting a detector ready for its device."""

import logging

from boxcar.backends.backend import Backend, CpuBackend, GpuBackend
from boxcar.backends.engines.engine import Engine
from boxcar.backends.gpus.gpu import NO_GPU, Gpu
from boxcar.backends.gpus.survey import Survey, survey, visible_gpus
from boxcar.backends.onnxruntime.gpu_step import how_to_install
from boxcar.backends.registry import BACKENDS, backend_of
from boxcar.core.errors import ServerError
from boxcar.server.copies import Release
from boxcar.server.installation import Installation

log = logging.getLogger(__name__)

_ON_CPU = "To serve on the CPU, build with --device cpu."


def pick_gpu(found: Survey, asked: int | None) -> Gpu:
    if not found.gpus:
        raise ServerError(
            f"A GPU is asked for, but {found.problem}. In Docker, pass --gpus all and install the "
            f"NVIDIA Container Toolkit. {_ON_CPU}"
        )
    if fitting := [gpu for gpu in found.gpus if asked in (None, gpu.number)]:
        return max(fitting, key=_room)
    listed = ", ".join(f"{gpu.number} ({gpu.name})" for gpu in found.gpus)
    raise ServerError(f"There is no GPU {asked}. Pass one of these as --gpu: {listed}.")


def _room(gpu: Gpu) -> int:
    return (gpu.total_mib or 0) if gpu.free_mib is None else gpu.free_mib


class GpuChoice:
    """The GPU that a server uses. It is chosen once, when the first detector needs one."""

    def __init__(self, installation: Installation, asked: int | None) -> None:
        self._installation = installation
        self._asked = asked
        self.chosen: Gpu | None = None
        self._launched = False

    def require(self, backend: Backend | None = None) -> Gpu:
        gpu = self.chosen or pick_gpu(survey(), self._asked)
        if backend and (reason := backend.missing()):
            raise ServerError(reason)
        if self.chosen is None:
            if self._launched:
                raise ServerError("This server was started without a GPU. Start it again.")
            log.info("Using GPU %d: %s.", gpu.number, gpu)
            self.chosen = gpu
        return gpu

    def prepare(self, release: Release) -> Release:
        """Builds and checks the release's engine if it needs one, and returns it as it will be
        served.
        """
        manifest = release.manifest
        backend = backend_of(manifest)
        if isinstance(backend, CpuBackend):
            engine, device = Engine(backend.library, manifest.precision), "the CPU"
        else:
            from boxcar.server.detector_check import detector_check

            assert isinstance(backend, GpuBackend)
            gpu = self.require(backend)
            check = detector_check(release, self._installation, gpu)
            engine, device = backend.prepare(release.graph, manifest, gpu, check), gpu.name
        log.info("%s runs with %s, on %s.", release.name, engine, device)
        return release.running(engine, device)

    def warn_if_unused(self) -> None:
        if self.chosen or not (gpus := visible_gpus()):
            return
        advice = "`boxcar serve MODEL --device gpu` would use it"
        if all(backend.missing() for backend in BACKENDS if backend.device == "gpu"):
            advice += f", with the 'gpu' extra. {how_to_install()}"
        else:
            advice += "."
        log.warning("The GPU (%s) is not in use. %s", max(gpus, key=_room).name, advice)

    def environment(self, shares_triton: bool) -> dict[str, str]:
        """The variables that show Triton only the chosen GPU, unless users' own models may need
        more.
        """
        self._launched = True
        if self.chosen:
            return self.chosen.environment
        return {} if shares_triton else dict(NO_GPU)
