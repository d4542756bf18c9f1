"""Whichever process is killed, the server recovers or ends, and leaves nothing behind."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from benchmarks.fixtures.harness import ANY_PORTS, BOXCAR, Served, alive
from benchmarks.fixtures.traffic import wait_for

import boxcar
from boxcar.core.cache import locked
from boxcar.processes import cleanup

from tests.support.gateways import Gateway, assert_lists, gateway_on
from tests.support.project import CPU
from tests.support.scenes import EXPECTED, IMAGE, assert_finds

pytestmark = pytest.mark.usefixtures("triton")
CHILDREN = {
    "the reaper": cleanup.__file__,
    "Triton": "tritonserver",
    "the ingress": "boxcar.ingress",
    "the gateway": "boxcar.gateway",
}


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The temporary folder of the servers that the test starts."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.fixture
def gateway(own_repository, tmp_path, temporary):
    with gateway_on(own_repository, f"--streams-overlay={tmp_path}/o.json") as running:
        yield running


def files_of(served):
    """Its shared memory, and the folder of its sockets, which may lie outside TMPDIR."""
    flags = served.process_of("tritonserver").cmdline()
    socket = next(each for each in flags if each.startswith("--http-address")).partition(":")[2]
    assert served.shared_memory()
    return [*served.shared_memory(), Path(socket).parent]


@pytest.mark.thorough
@pytest.mark.parametrize("name", CHILDREN)
def test_a_killed_child_is_replaced(name, gateway, tiny_model, own_repository, temporary):
    served = gateway.served
    processes, files = served.descendants(), files_of(served)
    before = {each: served.process_of(part) for each, part in CHILDREN.items()}
    before.pop(name).kill()
    wait_for(lambda: f"Restarting {name}: it was ended by signal 9" in served.log)
    assert_finds(boxcar.Client(served.url).detect(IMAGE))
    wait_for(lambda: gateway.get("/ready").status == 200)
    assert_lists(gateway.call("POST", "/detect", IMAGE).json, EXPECTED)
    boxcar.build(tiny_model, own_repository, confidence=0.8, **CPU)
    wait_for(lambda: "Serving version 2" in served.log)
    assert alive([*before.values()]) == [*before.values()]
    processes, files = processes + served.descendants(), files + files_of(served)
    assert served.stop() == 0
    assert not alive(processes) and not any(map(Path.exists, files))
    assert list(temporary.iterdir()) == []


@pytest.mark.thorough
@pytest.mark.parametrize("children", ["running", "stopped"])
def test_a_killed_boxcar_takes_everything_with_it(children, gateway, temporary):
    served = gateway.served
    processes, files = served.descendants(), files_of(served)
    if children == "stopped":  # so they cannot end by themselves
        for part in ("tritonserver", "detect_detector", "boxcar.ingress"):
            served.process_of(part).suspend()
    served.process.kill()
    wait_for(lambda: not alive(processes))
    assert not any(map(Path.exists, files)) and list(temporary.iterdir()) == []


@pytest.mark.thorough
def test_a_boxcar_that_is_killed_with_no_triton_leaves_no_folder(own_repository, temporary):
    command = [*BOXCAR, "serve", *ANY_PORTS, "--repository", own_repository]
    # It waits to pin the version, as it might for an engine's build.
    with locked(own_repository / "detect/1"), subprocess.Popen(command) as process:
        try:
            wait_for(lambda: list(temporary.glob("boxcar-serve-*/copy-*/detect_detector")))
            (reaper,) = psutil.Process(process.pid).children()
        finally:
            process.kill()
    wait_for(lambda: not alive([reaper]))
    assert list(temporary.iterdir()) == []


def test_the_gateway_drains_before_the_ingress_and_that_before_triton(gateway):
    served = gateway.served
    order = [served.process_of(CHILDREN[name]) for name in ("the gateway", "the ingress", "Triton")]
    for each in order[:2]:  # each then drains only when the test lets it
        each.suspend()
    served.process.terminate()
    wait_for(lambda: "Stopping" in served.log)
    for index, each in enumerate(order[:2]):
        assert alive(order) == order[index:]
        each.resume()
        wait_for(lambda: not alive([each]))  # noqa: B023
    assert served.process.wait(60) == 0 and not alive(order)


def test_the_gateway_alone_is_supervised_alike(server, tmp_path):
    flags = [f"--url={server.url}", "--gateway-port=0", f"--streams-overlay={tmp_path}/o.json"]
    with subprocess.Popen([*BOXCAR, "gateway", "--json", *flags], stdout=subprocess.PIPE) as alone:
        try:
            gateway = Gateway(SimpleNamespace(**json.loads(alone.stdout.readline())))
            processes = psutil.Process(alone.pid).children()
            (first,) = [each for each in processes if "boxcar.gateway" in each.cmdline()]
            first.kill()
            wait_for(lambda: not alive([first]))
            assert_lists(gateway.call("POST", "/detect", IMAGE).json, EXPECTED)
            processes += psutil.Process(alone.pid).children()
        finally:
            alone.terminate()
    assert alone.returncode == 0 and not alive(processes)


@pytest.mark.thorough
def test_a_gateway_that_cannot_start_ends_the_server(tiny_repository, tmp_path, monkeypatch):
    (tmp_path / "fastapi_offline.py").write_text("raise SystemExit(7)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(RuntimeError, match="The gateway could not start: it exited with status 7"):
        Served("--repository", tiny_repository, "--gateway-port=0")


@pytest.mark.thorough
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_tritons_own_temporary_files_go_with_it(how, tiny_repository, temporary):
    def env_folders():
        return set(Path("/tmp").glob("python_env_*"))

    for _ in range(20):  # until no other test starts a Triton at the same moment
        earlier = env_folders()
        with Served("--repository", tiny_repository) as served:
            made, processes = env_folders() - earlier, served.descendants()
            own = Path(served.process_of("detect_detector").environ()["TMPDIR"])
            assert own.is_dir() and temporary in own.parents
            served.stop(how)
            wait_for(lambda: not alive(processes))  # noqa: B023
        if len(made) == 1:
            break
    assert len(made) == 1 and not made.pop().exists() and not own.exists()


@pytest.mark.thorough
def test_what_a_killed_container_left_is_deleted_at_the_next_start(tiny_repository, temporary):
    with Served("--repository", tiny_repository) as living:
        with Served("--repository", tiny_repository) as killed:
            left, processes = files_of(killed), killed.descendants()
            reaper = killed.process_of(cleanup.__file__)
            killed.process.send_signal(signal.SIGSTOP)
            for each in (reaper, *processes, killed.process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            wait_for(lambda: not alive(processes))
        own = [each for each in temporary.iterdir() if each.name.startswith("boxcar-serve-")]
        assert len(own) == 2
        kept = files_of(living)
        with Served("--repository", tiny_repository):
            assert not any(map(Path.exists, left)) and sum(map(Path.exists, own)) == 1
        assert all(map(Path.exists, kept))
        assert_finds(boxcar.Client(living.url).detect(IMAGE))
