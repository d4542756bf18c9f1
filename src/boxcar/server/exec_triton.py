"""Sets the limits that Triton needs, and then becomes Triton.

Usage: exec_triton.py COMMAND...
"""

import contextlib
import os
import resource
import signal
import sys

# Triton puts twice the body of a form-encoded request, curl's default, on a thread's stack.
# The ingress never sends one, but clients of `--direct` may.
_STACK_BYTES = 512 * 2**20
_OPEN_FILES = 65_536  # Triton never closes an idle connection


def main(*command: str) -> None:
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
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # Triton has no use for the supervisor's link
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
