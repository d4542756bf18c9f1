"""A pytest plugin that kills what a test started, when pytest-timeout ends that test.

Otherwise a server that is still starting would be left running, and a `with Popen()` block would
wait for its process for ever.
"""

import signal
from contextlib import suppress

import psutil
import pytest


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer():
    result = yield
    earlier = set(psutil.Process().children())
    fail_the_test = signal.getsignal(signal.SIGALRM)

    def on_timeout(number, frame):
        try:
            fail_the_test(number, frame)  # under a debugger, this returns
        except pytest.fail.Exception:
            for child in set(psutil.Process().children()) - earlier:
                _kill_with_descendants(child)
            raise

    signal.signal(signal.SIGALRM, on_timeout)
    return result


def _kill_with_descendants(parent):
    with suppress(psutil.NoSuchProcess):
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
