import shutil

import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.own_models import write_scale, write_spread


@pytest.fixture(scope="module")
def with_own_models(triton, tiny_repository, tmp_path_factory):
    """A server whose ingress has two processes."""
    root = shutil.copytree(tiny_repository, tmp_path_factory.mktemp("own") / "repository")
    write_scale(root)
    write_spread(root)
    flags = ("--ingress-processes=2", "--max-request-bytes=8MiB")
    with Served("--repository", root, *flags) as served:
        served.root = root
        yield served
