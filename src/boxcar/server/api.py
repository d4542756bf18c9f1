"""`boxcar.serve`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING, Any

from boxcar.core.contract import GRPC_PORT, HTTP_PORT, METRICS_PORT
from boxcar.core.errors import UsageError, needs_extra
from boxcar.repository.settings import BuildSettings, flag
from boxcar.server.installation import Installation
from boxcar.server.ports import LOCALHOST, Ports

if TYPE_CHECKING:
    from boxcar.server.server import Server


@contextmanager
def serve(
    model: str | PathLike[str] | None = None,
    *,
    repository: str | PathLike[str] | None = None,
    host: str = LOCALHOST,
    http_port: int = HTTP_PORT,
    grpc_port: int = GRPC_PORT,
    metrics_port: int = METRICS_PORT,
    start_timeout: float = 300,
    **settings: Any,
) -> Iterator[Server]:
    """Runs a warmed Triton for the length of a `with` block. Its `url` is where to send images.

    Builds `model` first, as `build` does, into `repository` or else the user's cache. With only a
    repository, serves it as it is. A port of 0 picks a free one.
    """
    checked = BuildSettings.of(settings)
    as_it_is = model is None and repository is not None
    given = [key for key, value in settings.items() if value is not None]
    if as_it_is and given:
        raise UsageError(f"{flag(given[0])} is a build setting. Pass the MODEL to build with it.")
    ports = Ports(host, http_port, grpc_port, metrics_port)
    ports.checked()  # before a build that may take minutes
    installation = Installation.find()
    with needs_extra("server"):
        from boxcar.repository.store import Repository
        from boxcar.server.server import Server

        store = None if repository is None else Repository(repository)
        if store is None or not as_it_is:
            from boxcar.repository.builder import build_into

            store = build_into(store, model, checked)

    server = Server(installation, store, ports.checked(), start_timeout)
    try:
        server.start()
        yield server
    finally:
        server.stop()
