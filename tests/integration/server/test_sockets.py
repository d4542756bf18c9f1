"""Triton's private sockets."""

import os
import shutil
from pathlib import Path

import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import wait_for

import boxcar
from boxcar.client import control
from boxcar.client.address import Address
from boxcar.client.status import supervised_status

from tests.support.scenes import IMAGE, assert_finds


@pytest.mark.parametrize("name", ["", "a b%41,é", "long" * 30], ids=["usual", "odd", "long"])
def test_only_its_user_can_reach_triton_and_a_kill_leaves_nothing(
    name, triton, tiny_repository, tmp_path
):
    (tmp_path / name).mkdir(exist_ok=True)
    environment = os.environ | ({"TMPDIR": str(tmp_path / name)} if name else {})
    with Served("--repository", tiny_repository, env=environment) as served:
        address = Address.parse(supervised_status(served.address)["triton"]["url"])
        folder = Path(address.socket).parent
        assert folder.stat().st_mode & 0o777 == 0o700 and control.call(address, "/v2")["version"]
        assert served.process_of("tritonserver").net_connections("inet") == []
        for url in (served.url, served.grpc_url):
            assert_finds(boxcar.Client(url).detect(IMAGE))
        served.process.kill()
        wait_for(lambda: not folder.exists())


@pytest.mark.thorough
def test_triton_is_restarted_when_it_is_killed_or_its_sockets_are_deleted(triton, tiny_repository):
    with Served("--repository", tiny_repository) as served:
        served.process_of("tritonserver").kill()
        wait_for(lambda: "Triton is serving again" in served.log)
        assert "Restarting Triton: it was ended by signal 9" in served.log
        address = Address.parse(supervised_status(served.address)["triton"]["url"])
        shutil.rmtree(Path(address.socket).parent)
        wait_for(lambda: served.log.count("Triton is serving again") == 2)
        for url in (served.url, served.grpc_url):
            assert_finds(boxcar.Client(url).detect(IMAGE))
