"""Real processes, in the ways that other supervisors have lost track of them."""

import os
import queue
import signal
import subprocess
import sys

import psutil
import pytest
from benchmarks.fixtures.harness import alive
from benchmarks.fixtures.traffic import wait_for

from boxcar.processes import process as process_module
from boxcar.processes.child import Child
from boxcar.processes.process import Process

ANSWERING = """
from multiprocessing.connection import Connection
link = Connection(0)
while True:
    link.send(link.recv() * 2)
"""
AS_FIRST_PROCESS = """
import ctypes, queue, psutil
from boxcar.processes.process import Process
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
lines = queue.Queue()
process = Process(["sh", "-c", "sleep 600 & echo; wait"], lines.put)
lines.get()
process.kill()
print(psutil.Process().children())
"""
OWNER = """
import queue, signal, sys
from boxcar.processes.process import Process
from boxcar.processes.reaper import Reaper
with Reaper() as reaper, reaper.folder("[odd]", sys.argv[1]):
    lines = queue.Queue()
    reaper.adopt(Process(["sh", "-c", "sleep 600 & echo; wait"], lines.put), 0.1)
    lines.get()
    if sys.argv[2] == "replaced":
        reaper.child.fail("a test")
        reaper.child.start()
    print(flush=True)
    signal.pause()
"""


@pytest.mark.parametrize(
    ("script", "fault"),
    [("exit 3", "it exited with status 3"), ("kill -9 $$", "it was ended by signal 9")],
)
def test_a_fault_says_how_it_ended(script, fault):
    process = Process(["sh", "-c", script], print)
    wait_for(process.fault)
    assert process.fault() == fault
    process.kill()


@pytest.mark.parametrize(
    "script",
    ["sleep 600 & echo $!", "setsid sh -c 'echo $$; exec sleep 600' & wait"],
    ids=["its parent is dead", "it left the process group"],
)
def test_a_kill_ends_a_grandchild(script):
    lines = queue.Queue()
    process = Process(["sh", "-c", script], lines.put)
    grandchild = psutil.Process(int(lines.get()))
    if "wait" not in script:
        wait_for(process.fault)
    process.kill()
    assert not alive([grandchild])


def test_as_a_containers_first_process_it_leaves_no_zombie():
    assert subprocess.check_output([sys.executable, "-c", AS_FIRST_PROCESS], text=True) == "[]\n"


def test_a_child_is_up_once_it_answers_and_has_hung_once_it_does_not(monkeypatch):
    reports = []
    command = [sys.executable, "-c", ANSWERING]
    child = Child("the child", lambda: Process(command, print), 21, reports.append)
    process = child.start()
    try:
        assert child.status().phase == "starting"
        wait_for(lambda: child.exchange() or reports)
        assert reports == [42] and child.status()[:2] == ("up", None)
        monkeypatch.setattr(process_module, "MAX_SILENT_SECONDS", 0.1)
        os.kill(process.pid, signal.SIGSTOP)
        wait_for(lambda: child.exchange() or child.status().fault == "it hung")
    finally:
        child.kill()


def test_replacements_that_soon_end_count_as_failed_starts():
    child = Child("the child", lambda: Process(["sleep", "600"], print))
    counts = []
    for is_up, min_uptime in [(True, 600), (True, 600), (False, 0), (True, 0)]:
        child.start().is_up, child.min_uptime = is_up, min_uptime
        child.fail("a test")
        counts.append(child.status().failed_starts)
    assert counts == [0, 1, 2, 0]


@pytest.mark.parametrize("reaper", ["first", "replaced"])
def test_the_reaper_cleans_up_after_its_killed_owner(reaper, tmp_path):
    command = [sys.executable, "-c", OWNER, tmp_path, reaper]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        processes, folders = psutil.Process(owner.pid).children(True), list(tmp_path.iterdir())
        owner.kill()
    assert len(processes) == 3 and len(folders) == 1
    wait_for(lambda: not alive(processes))
    assert not folders[0].exists()
