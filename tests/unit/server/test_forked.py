"""Work in a forked process. Each case runs in a new Python, which has no threads yet."""

import signal
import subprocess
import sys

import psutil
import pytest
from benchmarks.fixtures.harness import alive
from benchmarks.fixtures.traffic import wait_for

PROGRAM = """
import os, signal, time
from boxcar.core.errors import ImageError, SettingError
from boxcar.processes.forked import in_forked_process

signal.signal(signal.SIGINT, signal.default_int_handler)

def fail(error):
    raise error

def slow():
    try:
        print(os.getpid(), flush=True)
        time.sleep(60)
    finally:
        time.sleep(0.2)
        print("cleaned up", flush=True)

try:
    print(in_forked_process(lambda: {}, "The work"))
except BaseException as error:
    print(type(error).__name__, error)
"""


def started(work):
    command = [sys.executable, "-c", PROGRAM.format(work)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("work", "printed"),
    [
        ("6 * 7", "42"),
        ("fail(SettingError('Too large.', 'size'))", "UsageError Too large."),
        ("fail(ImageError('damaged', 'It is cut.'))", "BoxcarError It is cut."),
        ("open('/no/such')", "FileNotFoundError [Errno 2] No such file or directory: '/no/such'"),
        ("os.kill(os.getpid(), 9)", "ServerError The work was killed. It may need more memory."),
        ("os.kill(os.getpid(), 15)", "ServerError The work was killed. It may need more memory."),
        ("fail(MemoryError())", "ServerError The work was killed. It may need more memory."),
        ("os.kill(os.getpid(), 4)", "ServerError The work crashed (Illegal instruction)."),
        ("os._exit(3)", "ServerError The work crashed (exit status 3)."),
    ],
)
def test_the_result_or_the_error_reaches_the_caller(work, printed):
    assert started(work).communicate()[0] == f"{printed}\n"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_work_cleans_up_and_ends_with_its_parent(how):
    with started("slow()") as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.send_signal(how)
        assert parent.stdout.readline() == "cleaned up\n"
    wait_for(lambda: not alive([child]))
