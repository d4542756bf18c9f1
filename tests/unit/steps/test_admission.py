import pytest

from boxcar.core.errors import OverloadedError
from boxcar.core.manifest import Batching
from boxcar.steps.admission import Admission
from boxcar.steps.triton_server import metrics_address


class Queues:
    """Stands in for the clock and the metrics port."""

    def __init__(self, lengths):
        self.lengths, self.now, self.readings = lengths, 0.0, 0
        self.admission = Admission(Batching(4, 0, 10, 1, 2, 1), self.read, lambda: self.now)

    def read(self):
        self.readings += 1
        return self.lengths

    def offer(self, count):
        admitted = 0
        for _ in range(count):
            self.now += 0.001
            try:
                with self.admission:
                    admitted += 1
            except OverloadedError:
                pass
        return admitted


def test_admission_reads_rarely_while_there_is_room():
    queues = Queues((0, 0))
    assert (queues.offer(20), queues.readings) == (20, 4)


def test_admission_refuses_while_later_queues_are_full_and_then_recovers():
    queues = Queues((0, 10))
    assert (queues.offer(20), queues.readings) == (0, 1)
    queues.lengths, queues.now = (0, 0), 1
    assert queues.offer(3) == 3


def test_admission_sheds_its_share_of_a_long_first_queue():
    assert Queues((30, 0)).offer(13) == 3


def test_admission_holds_later_queues_to_their_bytes():
    batching = Batching(4, 0, 10, 1, 2, 1, max_queue_bytes=3000)
    admission = Admission(batching, lambda: (0, 3), input_bytes=1000)
    with pytest.raises(OverloadedError), admission:
        pass


def test_admission_is_open_without_metrics():
    assert Queues(None).offer(100) == 100


@pytest.mark.parametrize(
    ("flags", "address"),
    [
        ("", ("127.0.0.1", 8002)),
        ("--disable-auto-complete-config --metrics-port 9 --http-address=ipv6:::", ("::1", 9)),
        ("--metrics-address=127.0.0.2 --http-address=127.0.0.3", ("127.0.0.2", 8002)),
    ],
)
def test_metrics_address(flags, address):
    assert metrics_address("\0".join(["tritonserver", *flags.split(), ""])) == address
