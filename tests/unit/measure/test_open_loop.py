import threading

from boxcar.core.errors import OverloadedError
from boxcar.measure import open_loop


def test_requests_leave_while_earlier_ones_wait():
    together = threading.Barrier(8, timeout=30)
    paced = open_loop.at_fixed_rate(lambda _: together.wait(), 500, 16)
    assert (len(paced.latencies), paced.errors) == (16, [])
    assert paced.connections >= 8


def test_each_is_sent_once_also_at_the_limit_on_connections(monkeypatch):
    monkeypatch.setattr(open_loop, "MAX_CONNECTIONS", 2)
    sent = []

    def send(number):
        sent.append(number)
        threading.Event().wait(0.005)
        if number % 10 == 0:
            raise OverloadedError("full")

    paced = open_loop.at_fixed_rate(send, 1000, 30)
    assert (sorted(sent), paced.errors, paced.connections) == (list(range(30)), ["full"] * 3, 2)
