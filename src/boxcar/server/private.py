"""A short-lived Triton on private sockets, unsupervised and unwarmed."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

from boxcar.backends.gpus.gpu import NO_GPU
from boxcar.core.contract import BLANK, BLANK_ENSEMBLE
from boxcar.server.copies import Copies
from boxcar.server.installation import Installation
from boxcar.server.listeners import Listeners, private_listeners
from boxcar.server.mirror import Mirror
from boxcar.server.ports import Ports
from boxcar.server.process import TritonProcess
from boxcar.server.public import Public
from boxcar.server.settings import ServerSettings


@contextmanager
def private_triton(
    installation: Installation,
    fill: Callable[[Copies, Mirror], object],
    environment: Mapping[str, str] | None = None,
    start_seconds: float = 300,
    ports: Ports | None = None,
) -> Iterator[Listeners]:
    """Runs a Triton with the models that `fill` puts in. It sees only a GPU in `environment`.

    With `ports`, any user of the machine can reach it.
    """
    environment = NO_GPU | dict(environment or {})
    with (
        tempfile.TemporaryDirectory(prefix="boxcar-serve-") as scratch,
        ports.reserved() if ports else nullcontext() as reserved,
        private_listeners(reserved) as listeners,
    ):
        mirror = Mirror(Path(scratch))
        fill(Copies(Path(scratch)), mirror)
        flags = ["--disable-auto-complete-config"]
        triton = TritonProcess(
            installation, mirror.root, Path(scratch), listeners, flags, environment
        )
        try:
            triton.wait_until_ready(start_seconds)
            yield listeners
        finally:
            triton.kill()


def blank_models(copies: Copies, mirror: Mirror) -> None:
    for name in (BLANK, BLANK_ENSEMBLE):
        mirror.write(copies.blank(name))


@contextmanager
def blank_server(installation: Installation) -> Iterator[Ports]:
    """The blank models behind an ingress, as `boxcar serve` has them."""
    with (
        private_triton(installation, blank_models) as triton,
        Ports(http=0, grpc=0, metrics=0).reserved() as ports,
    ):
        public = Public(ServerSettings(), ports, triton)
        try:
            public.open()
            public.serve_blank_models()
            yield ports
        finally:
            public.close(None)
