"""Whether a detector is broken or busy."""

import math
from types import SimpleNamespace

import pytest

from boxcar.server.watchdog import Canary, Health

NOTHING_OVERDUE = math.inf


def health_after(canaries, image_seconds=0.1):
    """Each canary's outcome comes 3 s after it was sent."""
    manifest = SimpleNamespace(batching=SimpleNamespace(max_batch=4), then=())
    health = Health(SimpleNamespace(name="d", models=["step"], manifest=manifest), image_seconds, 0)
    for canary in canaries:
        health.record(canary, canary.sent + 3)
    return health


def unanswered(successes):
    return [Canary(3 * at, False, successes=count) for at, count in enumerate(successes)]


def answered(*errors):
    return [Canary(at, True, error) for at, error in enumerate(errors)]


@pytest.mark.parametrize(
    ("canaries", "reason"),
    [
        (unanswered([7] * 5), None),
        (unanswered([7] * 6), "d has hung"),
        (unanswered(range(1, 20)), None),
        (answered("a", "b", "c"), "d keeps failing (c)"),
        (answered("a", "b", None, "c", "d"), None),
    ],
    ids=["slow", "hung", "overloaded", "failing", "recovered"],
)
def test_faults(canaries, reason):
    fault = health_after(canaries).fault(NOTHING_OVERDUE)
    assert (fault and fault.reason) == reason


def test_a_slow_model_gets_the_time_of_five_batches():
    assert health_after(unanswered([7] * 14), image_seconds=2).fault(NOTHING_OVERDUE) is None
    assert health_after(unanswered([7] * 15), image_seconds=2).fault(NOTHING_OVERDUE)


def test_one_instance_has_hung_if_much_later_requests_pass_its_own():
    health = health_after([Canary(20, True)])
    assert health.fault(overdue_since=10) is None
    assert health.fault(overdue_since=7).reason == "a process of d has hung"


def test_a_canary_is_due_sooner_after_a_failed_one_or_a_late_request():
    sound = health_after([Canary(0, True)])
    assert [sound.is_due(now, NOTHING_OVERDUE) for now in (12, 14)] == [False, True]
    assert sound.is_due(7, overdue_since=1)
    assert health_after(unanswered([7])).is_due(3, NOTHING_OVERDUE)
