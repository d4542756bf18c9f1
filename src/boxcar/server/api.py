"""`boxcar.serve`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxcar.build.api import BuildRequest
from boxcar.client.address import Address
from boxcar.core.cpu_features import faster_precisions
from boxcar.core.errors import UsageError, flag, needs_extra
from boxcar.server.installation import Installation
from boxcar.server.ports import Ports

if TYPE_CHECKING:
    from boxcar.build.settings import BuildSettings
    from boxcar.processes.child import Child
    from boxcar.repository.store import Repository
    from boxcar.server.settings import ServerSettings
    from boxcar.server.triton_supervisor import TritonSupervisor

log = logging.getLogger(__name__)


class Server:
    """A running server, as `boxcar.serve` gives it, with the addresses of its three ports."""

    def __init__(self, supervisor: TritonSupervisor, ports: Ports, has_tls: bool) -> None:
        self._supervisor = supervisor
        self.url = str(ports.address("https" if has_tls else "http", ports.http))
        self.grpc_url = str(ports.address("grpcs" if has_tls else "grpc", ports.grpc))
        self.metrics_url = f"{ports.address('http', ports.metrics)}/metrics"

    @property
    def models(self) -> list[str]:
        """The names of the detectors being served."""
        return list(self._supervisor.releases)

    def wait(self, timeout: float | None = None) -> None:
        """Blocks for `timeout` seconds, or for good. Raises if Triton no longer starts."""
        self._supervisor.wait(timeout)


def serve(
    model: str | PathLike[str] | None = None, **settings: Any
) -> AbstractContextManager[Server]:
    """Runs a warmed Triton for the length of a `with` block. Its `url` is where to send images.

    `settings` are the flags of `boxcar serve`, with underscores: `http_port=0`, `max_batch=8`.
    It builds `model` first, as `build` does, into `repository` or else the user's cache. With only
    a repository, it serves that as it is.
    """
    from boxcar.build.settings import BuildSettings  # pydantic would slow `import boxcar`
    from boxcar.server.settings import ServerSettings

    own = {key: settings.pop(key) for key in ServerSettings.model_fields if key in settings}
    return running_server(model, ServerSettings.of(own), BuildSettings.of(settings))


@contextmanager
def running_server(
    model: str | PathLike[str] | None,
    settings: ServerSettings,
    build: BuildSettings,
    gateway: Callable[[Address, Mapping[str, Sequence[str]]], Child] | None = None,
    may_fork: bool = False,
) -> Iterator[Server]:
    """Builds if needed, and serves for the length of the block.

    `gateway` makes the gateway's process, given the server's address and each model's class names.
    With `may_fork` the build has a process of its own, so the server does not keep its memory.
    """
    must_build = model is not None or settings.repository is None
    # Without a build, `--device gpu` still says that there must be a GPU.
    given = [key for key, value in build.given().items() if (key, value) != ("device", "gpu")]
    if given and not must_build:
        raise UsageError(f"{flag(given[0])} is a build setting. Pass the MODEL to build with it.")
    if settings.gpu is not None:
        if build.device == "cpu":
            raise UsageError("--gpu and --device cpu ask for different devices. Leave one out.")
        build = build.updated(device="gpu")

    # The ports, Triton and the GPU are checked before a build, which may take minutes.
    settings.ports.check()
    installation = Installation.find()
    with needs_extra("server"):
        from boxcar.build.choice import backends_allowed, choose_device, devices_asked_for
        from boxcar.ingress.tracing import exporters_asked_for
        from boxcar.processes.forked import in_forked_process
        from boxcar.repository.store import Repository
        from boxcar.server.gpu import GpuChoice
        from boxcar.server.triton_supervisor import TritonSupervisor

        exporters_asked_for()
        gpu = GpuChoice(installation, settings.gpu)
        request = BuildRequest.of(model, build)
        asked = request.settings
        if "gpu" in devices_asked_for(asked).values():
            gpu.require(backends_allowed(asked, choose_device(asked))[0] if must_build else None)
        store = None if settings.repository is None else Repository(settings.repository)
        if store is None or must_build:
            work = partial(_built, store, request)
            store = Repository(in_forked_process(work, "The build") if may_fork else work())

    supervisor = TritonSupervisor(installation, store, gpu, settings)
    with settings.ports.reserved() as ports, supervisor, ExitStack() as running:
        local = supervisor.serve(ports)
        manifests = {name: each.manifest for name, each in supervisor.releases.items()}
        served = {(each.device, each.precision) for each in manifests.values()}
        if ("cpu", "fp32") in served and not asked.precision and (hint := faster_precisions()):
            log.info("%s", hint)
        if gateway:
            # Users' own models list no classes, and may still be loading.
            labels: dict[str, Sequence[str]] = dict.fromkeys(store.own_models(), ())
            labels |= {name: each.labels for name, each in manifests.items()}
            key = settings.inference_key
            access = {"Authorization": f"Bearer {key}"} if key else {}
            child = gateway(local.with_access(access, None), labels)
            running.enter_context(supervisor.running(child))
        yield Server(supervisor, ports, settings.tls_certificate is not None)


def _built(repository: Repository | None, request: BuildRequest) -> Path:
    with needs_extra("server"):
        from boxcar.build.builder import build_into

        return build_into(repository, request).root
