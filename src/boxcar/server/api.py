"""`boxcar.serve`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from boxcar.build.choice import backends_allowed, choose_device, devices_asked_for
from boxcar.build.settings import BuildSettings, size_setting
from boxcar.core.contract import GRPC_PORT, HTTP_PORT, METRICS_PORT
from boxcar.core.errors import UsageError, flag, needs_extra
from boxcar.server.exposure import Exposure
from boxcar.server.installation import Installation
from boxcar.server.ports import LOCALHOST, Ports

if TYPE_CHECKING:
    from boxcar.server.supervisor import Supervisor


class Server:
    """A running server."""

    def __init__(self, supervisor: Supervisor, ports: Ports, key: str | None) -> None:
        self._supervisor, self._key = supervisor, key
        self.url = str(ports.address("http", ports.http))
        self.grpc_url = str(ports.address("grpc", ports.grpc))
        self.metrics_url = f"{ports.address('http', ports.metrics)}/metrics"

    @property
    def models(self) -> list[str]:
        """The names of the detectors being served."""
        return list(self._supervisor.releases)

    def wait(self, timeout: float | None = None) -> None:
        """Blocks for `timeout` seconds, or for good. Raises if Triton no longer starts."""
        self._supervisor.wait(timeout)


@contextmanager
def serve(
    model: str | PathLike[str] | None = None,
    *,
    repository: str | PathLike[str] | None = None,
    host: str = LOCALHOST,
    http_port: int = HTTP_PORT,
    grpc_port: int = GRPC_PORT,
    metrics_port: int = METRICS_PORT,
    gpu: int | None = None,
    start_timeout: float = 300,
    direct: bool = False,
    inference_key: str | None = None,
    max_request_bytes: int | str | None = None,
    ingress_processes: int | None = None,
    **settings: Any,
) -> Iterator[Server]:
    """Runs a warmed Triton for the length of a `with` block. Its `url` is where to send images.

    Builds `model` first, as `build` does, into `repository` or else the user's cache. With only a
    repository, serves it as it is. A port of 0 picks a free one.
    """
    checked = BuildSettings.of(settings)
    as_it_is = model is None and repository is not None
    # Asking for a GPU also means something without a build: that there must be one.
    given = [
        key
        for key, value in settings.items()
        if value is not None and (key, value) != ("device", "gpu")
    ]
    if as_it_is and given:
        raise UsageError(f"{flag(given[0])} is a build setting. Pass the MODEL to build with it.")
    if not start_timeout > 0:
        raise UsageError("--start-timeout is in seconds, and more than 0.")
    if gpu is not None:
        if checked.device == "cpu":
            raise UsageError("--gpu and --device cpu ask for different devices. Leave one out.")
        checked = replace(checked, device="gpu")
    largest = (
        None if max_request_bytes is None else size_setting("max_request_bytes", max_request_bytes)
    )
    exposure = Exposure(direct, inference_key, largest, ingress_processes)
    ports = Ports(host, http_port, grpc_port, metrics_port)
    ports.check()  # before a build that may take minutes
    installation = Installation.find()
    with needs_extra("server"):
        from boxcar.repository.store import Repository
        from boxcar.server.gpu import GpuChoice
        from boxcar.server.public import Public
        from boxcar.server.supervisor import Supervisor

        choice = GpuChoice(installation, gpu)
        if "gpu" in devices_asked_for(checked).values():
            # Before the build, which may take minutes.
            usual = None if as_it_is else backends_allowed(checked, choose_device(checked))[0]
            choice.require(usual)
        store = None if repository is None else Repository(repository)
        if store is None or not as_it_is:
            from boxcar.build.builder import build_into

            store = build_into(store, model, checked)

    with ports.reserved() as ports, Ports(http=0, grpc=0, metrics=0).reserved() as private:
        public = Public(exposure, ports, private)
        supervisor = Supervisor(installation, store, public, choice, start_timeout)
        try:
            supervisor.start()
            yield Server(supervisor, ports, exposure.key)
        finally:
            supervisor.stop()
