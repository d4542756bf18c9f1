import signal
import subprocess
import sys
import time

WAITING = """
import signal
from boxcar.server.background import Background
signal.signal(signal.SIGTERM, lambda *_: None)
print(flush=True)
Background().finish_one(0.5)
"""


def test_a_wait_ends_if_a_signal_wakes_it_after_its_time_has_run_out():
    with subprocess.Popen([sys.executable, "-c", WAITING], stdout=subprocess.PIPE) as waiting:
        waiting.stdout.readline()
        for pause, number in ((0.1, signal.SIGSTOP), (0.6, signal.SIGTERM), (0, signal.SIGCONT)):
            time.sleep(pause)
            waiting.send_signal(number)
        try:
            assert waiting.wait(10) == 0
        finally:
            waiting.kill()
