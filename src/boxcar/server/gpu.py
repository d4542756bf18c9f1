"""Which GPUs a server uses, and getting a detector ready for its device."""

import logging
from dataclasses import replace
from functools import cached_property

from boxcar.backends.backend import Backend, CpuBackend, GpuBackend
from boxcar.backends.engines.engine import Engine
from boxcar.backends.gpus.gpu import Gpu, visible_only
from boxcar.backends.gpus.survey import Survey, survey
from boxcar.backends.onnxruntime.gpu_step import how_to_install
from boxcar.backends.registry import BACKENDS, backend_of
from boxcar.core.errors import ServerError
from boxcar.server.copies import Release
from boxcar.server.detector_check import detector_check
from boxcar.server.installation import Installation
from boxcar.server.settings import ALL_GPUS

log = logging.getLogger(__name__)

_IN_DOCKER = "In Docker, pass --gpus all and install the NVIDIA Container Toolkit."
_ON_CPU = "To serve on the CPU, build with --device cpu."


def pick_gpus(found: Survey, asked: str | None) -> list[Gpu]:
    """The GPUs that `--gpu` names, or else the one with most free memory."""
    if not found.gpus:
        advice = _ON_CPU if found.too_old else f"{_IN_DOCKER} {_ON_CPU}"
        raise ServerError(f"A GPU is asked for, but {found.problem}. {advice}")
    if asked is None:
        return [max(found.gpus, key=_free_mib)]
    if asked == ALL_GPUS:
        numbers = [gpu.number for gpu in found.gpus]
    else:
        numbers = [int(number) for number in asked.split(",")]
    chosen = [_numbered(found, number) for number in dict.fromkeys(numbers)]
    if len(chosen) > 1 and (sliced := [gpu for gpu in chosen if gpu.is_slice]):
        raise ServerError(
            f"GPU {sliced[0].number} is cut into MIG slices, and a process that uses one can use "
            "no other GPU. Run a server for each, with one number as --gpu."
        )
    return chosen


def _numbered(found: Survey, number: int) -> Gpu:
    if why := found.too_old.get(number):
        raise ServerError(f"GPU {number} is asked for, but {why}.")
    if fitting := [gpu for gpu in found.gpus if gpu.number == number]:
        return max(fitting, key=_free_mib)
    listed = ", ".join(f"{gpu.number} ({gpu.name})" for gpu in found.gpus)
    raise ServerError(f"There is no GPU {number}. Pass one of these as --gpu: {listed}.")


def _free_mib(gpu: Gpu) -> int:
    """A GPU that does not report its free memory counts as empty."""
    return _total_mib(gpu) if gpu.free_mib is None else gpu.free_mib


def _total_mib(gpu: Gpu) -> int:
    return gpu.total_mib or 0


class GpuChoice:
    """The GPUs that a server uses, and the preparation of each release for them.

    They are chosen once, when the first detector needs one, and are then in `chosen`. The
    supervisor calls `prepare` before it loads a release, and `environment` as it starts Triton.
    Triton sees only the GPUs that were chosen by then, so none can be chosen afterwards.
    """

    def __init__(self, installation: Installation, asked: str | None) -> None:
        self._installation = installation
        self._asked = asked
        self.chosen: list[Gpu] = []
        self._launched = False

    @cached_property
    def _found(self) -> Survey:
        return survey()

    def require(self, backend: Backend | None = None) -> list[Gpu]:
        """Chooses the GPUs, once. Raises `ServerError` if there are none, or no such backend."""
        gpus = self.chosen or pick_gpus(self._found, self._asked)
        if backend and (reason := backend.missing()):
            raise ServerError(reason)
        if not self.chosen:
            if self._launched:
                raise ServerError("This server was started without a GPU. Start it again.")
            if self._asked == ALL_GPUS:
                for why in self._found.too_old.values():
                    log.warning("Leaving out a GPU, as %s.", why)
            for gpu in gpus:
                log.info("Using GPU %d: %s.", gpu.number, gpu)
            self.chosen = gpus
        return gpus

    def prepare(self, release: Release) -> Release:
        """Builds and checks the release's engines if it needs any. Returns it as it is served."""
        served = release
        for model, manifest in release.manifest.graphs().items():
            if isinstance(backend := backend_of(manifest), GpuBackend):
                served = served.running(model, self._engines(release, model, backend))
            elif isinstance(backend, CpuBackend):
                engine = Engine(backend.library, manifest.precision)
                log.info("%s runs with %s, on the CPU.", manifest.name, engine)
                if model == release.detector:
                    served = replace(served, runs_on=f"{engine.library} on the CPU")
        return served

    def _engines(self, release: Release, model: str, backend: GpuBackend) -> dict[Gpu, Engine]:
        gpus = self.require(backend)
        manifest = release.manifest.graphs()[model]
        engines = {}
        for kind in dict.fromkeys(gpu.kind for gpu in gpus):
            # An engine that is built on the smallest GPU of its kind fits on the others.
            alike = sorted((gpu for gpu in gpus if gpu.kind == kind), key=_total_mib)
            check = detector_check(release, model, self._installation, alike)
            engines[kind] = backend.prepare(release.graph_of(model), manifest, alike[0], check)
        for gpu in gpus:
            log.info("%s runs with %s, on %s.", manifest.name, engines[gpu.kind], gpu.name)
        return {gpu: engines[gpu.kind] for gpu in gpus}

    def warn_if_unused(self) -> None:
        if self.chosen:
            return
        if not (gpus := self._found.gpus):
            if self._found.too_old:
                log.warning("No GPU is in use, as %s.", self._found.problem)
            return
        advice = "`boxcar serve MODEL --device gpu` would use it"
        if all(backend.missing() for backend in BACKENDS if backend.device == "gpu"):
            advice += f", with the 'gpu' extra. {how_to_install()}"
        else:
            advice += "."
        log.warning("The GPU (%s) is not in use. %s", max(gpus, key=_free_mib).name, advice)

    def environment(self, shares_triton: bool) -> dict[str, str]:
        """The variables that show Triton only the chosen GPUs.

        `shares_triton` says that the repository holds models of the user's own. If no GPU was
        chosen, those see them all.
        """
        self._launched = True
        has_any = self._found.gpus or self._found.too_old
        if shares_triton and has_any and not self.chosen:
            return {}
        return visible_only(self.chosen)
