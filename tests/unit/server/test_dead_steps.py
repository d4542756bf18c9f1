"""Whether a step died or was unloaded. This process stands in for Triton."""

import subprocess
from types import SimpleNamespace

import psutil
import pytest
from benchmarks.fixtures.traffic import wait_for

from boxcar.server import watchdog

STAGE = "d@colour"
SERVED = SimpleNamespace(name="d", models=[STAGE])
DIED = watchdog.Fault(f"a process of {STAGE} died", [STAGE, "d_postprocess", "d@_crops"])


@pytest.fixture
def region(tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "_SHM", tmp_path)
    monkeypatch.setattr(watchdog, "_DEAD_SECONDS", 0)
    (tmp_path / "region").touch()
    return tmp_path / "region"


@pytest.fixture
def step(tmp_path, region):
    """A shell with the command line of a step."""
    entry = tmp_path / STAGE / "1" / "model.py"
    entry.parent.mkdir(parents=True)
    entry.write_text("read line")
    command = ["triton_python_backend_stub", entry, region.name]
    with subprocess.Popen(command, executable="sh", stdin=subprocess.PIPE) as process:
        yield process


@pytest.fixture
def processes(step):
    main = psutil.Process()
    processes = watchdog.Processes(SimpleNamespace(processes=lambda: [main, *main.children()]))
    wait_for(processes.refresh)
    assert processes.fault_of(SERVED) is None
    return processes


def test_a_zombie_is_dead(step, processes):
    step.kill()
    wait_for(lambda: psutil.Process(step.pid).status() == psutil.STATUS_ZOMBIE)
    assert processes.fault_of(SERVED) == DIED


def test_a_step_that_was_reaped_is_dead_until_it_is_repaired(step, processes):
    step.kill()
    step.wait()
    processes.refresh()
    assert processes.fault_of(SERVED) == DIED
    processes.kill([STAGE])
    assert not processes.refresh() and processes.fault_of(SERVED) is None


def test_a_step_that_was_unloaded_is_no_fault(step, processes, region):
    step.communicate()
    region.unlink()
    assert processes.fault_of(SERVED) is None
    assert not processes.refresh()
