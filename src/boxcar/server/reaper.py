"""Runs Triton, and cleans up after it however it, or boxcar, ends.

Usage: reaper.py SCRATCH SOCKETS SHM_PREFIX COMMAND...

Standard input is a pipe from boxcar. A byte on it asks for the end. If it closes without one,
boxcar is dead, and those two folders go too. Only the standard library is used, to stay small.
"""

import contextlib
import ctypes
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

# Triton puts twice the body of a form-encoded request, curl's default, on a thread's stack.
# The ingress never sends one, but clients of `--direct` may.
_STACK_BYTES = 512 * 2**20
_OPEN_FILES = 65_536  # Triton never closes an idle connection
_PR_SET_CHILD_SUBREAPER = 36


def main(scratch: str, sockets: str, shm_prefix: str, *command: str) -> int:
    ceiling = resource.getrlimit(resource.RLIMIT_STACK)[1]
    stack = _STACK_BYTES if ceiling == resource.RLIM_INFINITY else min(_STACK_BYTES, ceiling)
    resource.setrlimit(resource.RLIMIT_STACK, (stack, ceiling))
    files, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(ceiling, _OPEN_FILES)), ceiling))
    # Under SCHED_BATCH, Triton's threads do not interrupt a running step when they wake. On busy
    # cores, requests then move on in groups, and all but the first of a group find warm caches.
    with contextlib.suppress(OSError):  # a sandbox may forbid it
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # The steps of a dead Triton then become our children, to be reaped.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # boxcar gets these too, and decides

    triton = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    orphaned = False
    try:
        while triton.poll() is None:
            if select.select([0], [], [], 0.1)[0]:
                orphaned = not os.read(0, 1)
                break
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(triton.pid, signal.SIGKILL)
        status = triton.wait()
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        for region in Path("/dev/shm").glob(f"{shm_prefix}*"):
            region.unlink(missing_ok=True)
        for folder in (scratch, sockets) if orphaned else ():
            shutil.rmtree(folder, ignore_errors=True)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
