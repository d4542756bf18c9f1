"""A short-lived Triton on free local ports, unsupervised and unwarmed."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from boxcar.backends.gpus.gpu import NO_GPU
from boxcar.core.contract import BLANK, BLANK_ENSEMBLE
from boxcar.server.copies import Copies
from boxcar.server.installation import Installation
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
) -> Iterator[Ports]:
    """Runs a Triton with the models that `fill` puts in. It sees only a GPU in `environment`."""
    environment = NO_GPU | dict(environment or {})
    with (
        tempfile.TemporaryDirectory(prefix="boxcar-serve-") as scratch,
        Ports(http=0, grpc=0, metrics=0).reserved() as ports,
    ):
        mirror = Mirror(Path(scratch))
        fill(Copies(Path(scratch)), mirror)
        flags = ["--disable-auto-complete-config"]
        triton = TritonProcess(installation, mirror.root, Path(scratch), ports, flags, environment)
        try:
            triton.wait_until_ready(start_seconds)
            yield ports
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
