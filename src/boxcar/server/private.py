"""A short-lived Triton on free local ports, unsupervised and unwarmed."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from boxcar.backends.gpus.gpu import NO_GPU
from boxcar.repository.store import Repository
from boxcar.server.installation import Installation
from boxcar.server.mirror import Mirror
from boxcar.server.ports import Ports
from boxcar.server.process import TritonProcess


@contextmanager
def private_triton(
    installation: Installation,
    fill: Callable[[Mirror], object],
    environment: Mapping[str, str] | None = None,
    start_seconds: float = 300,
) -> Iterator[Ports]:
    """`fill` puts in the models to load. It sees no GPU unless `environment` names one."""
    environment = NO_GPU | dict(environment or {})
    with (
        tempfile.TemporaryDirectory(prefix="boxcar-serve-") as scratch,
        Ports(http=0, grpc=0, metrics=0).reserved() as ports,
    ):
        mirror = Mirror(Path(scratch))
        fill(mirror)
        flags = ["--disable-auto-complete-config"]
        triton = TritonProcess(installation, mirror.root, Path(scratch), ports, flags, environment)
        try:
            triton.wait_until_ready(start_seconds)
            yield ports
        finally:
            triton.kill()


def blank_models(mirror: Mirror) -> None:
    repository = Repository(mirror.root.with_name("blank-repository"))
    repository.add_blank()
    mirror.copy_others(repository)
