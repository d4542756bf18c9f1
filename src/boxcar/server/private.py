"""A short-lived Triton on private sockets, unsupervised and unwarmed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext

from boxcar.backends.gpus.gpu import NO_GPU
from boxcar.core.contract import BLANK, BLANK_ENSEMBLE
from boxcar.processes.reaper import Reaper
from boxcar.server.copies import Copies
from boxcar.server.installation import Installation
from boxcar.server.listeners import Listeners, private_listeners
from boxcar.server.mirror import Mirror
from boxcar.server.ports import Ports
from boxcar.server.process import TritonProcess
from boxcar.server.public import Public
from boxcar.server.settings import ServerSettings
from boxcar.server.supervisor import Supervisor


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
        Reaper() as reaper,
        reaper.folder("boxcar-serve-") as scratch,
        ports.reserved() if ports else nullcontext() as reserved,
        private_listeners(reaper, reserved) as listeners,
    ):
        mirror = Mirror(scratch)
        fill(Copies(scratch), mirror)
        flags = ["--disable-auto-complete-config"]
        triton = TritonProcess(installation, reaper, mirror.root, listeners, flags, environment)
        try:
            reaper.adopt(triton)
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
        Supervisor() as supervisor,
    ):
        public = Public(ServerSettings(), ports, triton)
        public.route_blank_models()
        supervisor.add(*public.children)
        supervisor.wait_until(public.is_ready)
        yield ports
