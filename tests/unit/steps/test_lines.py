import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from boxcar.core.errors import OverloadedError
from boxcar.core.manifest import Batching
from boxcar.steps.lanes import Lanes
from boxcar.steps.slow_images import Line


@pytest.mark.parametrize(("size", "taken"), [(1, 4), (40, 2), (999, 1)])
def test_a_line_is_bounded_in_requests_and_bytes_and_frees_its_room(size, taken):
    line, gate = Line(Batching(4, 0, 3, 1, 1, 1, max_queue_bytes=100), 1), threading.Event()
    joined = [line.join(size, gate.wait) for _ in range(taken)]
    with pytest.raises(OverloadedError):
        line.join(size, dict)
    gate.set()
    wait(joined)
    assert line.join(size, dict).result() == {}


def test_lanes_take_the_next_batch_early_but_one_that_hangs_stops_them():
    lanes, gate = Lanes(2), threading.Event()
    hung, quick = lanes.start([gate.wait, dict])
    assert quick.result() == {} and not hung.done() and not lanes.idle
    with ThreadPoolExecutor(1) as step:
        feeding = step.submit(lambda: [lanes.start([dict]) for _ in range(100)])
        assert not wait([feeding], 0.3).done
        gate.set()
        wait([future for batch in feeding.result() for future in batch])
    assert lanes.idle
