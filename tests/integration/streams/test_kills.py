"""Whatever is killed, and whenever, no event is lost."""

import json
import random
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

import pytest
from benchmarks.fixtures.harness import alive
from benchmarks.fixtures.receivers import Mosquitto, WebhookProcess
from benchmarks.fixtures.traffic import wait_for

from tests.support.gateways import serving

pytestmark = pytest.mark.thorough

FRAMES = 1394
TABLE = {"polygon": [[0.4, 0.1], [0.8, 0.1], [0.8, 1], [0.4, 1]], "classes": ["person"], "dwell": 5}
VICTIMS = ["gateway", "gateway", "server", "redis", "broker", "receiver"]


def first_of_each(events):
    firsts = {}
    for event in events:
        firsts.setdefault(event["id"], event)
    return list(firsts.values())


@pytest.mark.parametrize(("seed", "rounds"), [(0, 1), (1, 3)])
def test_every_sink_ends_with_every_event(
    seed, rounds, triton, program, nano_repository, shared, redis, tmp_path
):
    program("mosquitto")
    chance, victims = random.Random(seed), VICTIMS * rounds
    chance.shuffle(victims)
    moments = sorted(chance.sample(range(FRAMES - 50), len(victims)))
    stream = {"id": "hall", "source": str(shared / "data/video/visits.mp4"), "snapshots": True}
    stream |= {"zones": {"table": TABLE}, "lines": {"middle": {"points": [[0.4, 0], [0.4, 1]]}}}
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto("autosave_interval 1", "autosave_on_changes true"))
        heard, receiver = (
            stack.enter_context(broker.subscribed()),
            stack.enter_context(WebhookProcess()),
        )
        flags = (f"--redis={redis.url}", f"--mqtt={broker.url()}", f"--webhook={receiver.url}")
        programs = {"redis": redis, "broker": broker, "receiver": receiver}

        def start():
            return stack.enter_context(serving(nano_repository, tmp_path, [stream], *flags))

        gateway = start()
        for victim, moment in zip(victims, moments, strict=True):
            if gateway.status("hall")["state"] != "finished":
                with gateway.events() as events:
                    next(event for event in events if event["frame"] >= moment)
            time.sleep(chance.random() / 10)
            if victim == "gateway":
                gateway.process().kill()
            elif victim == "server":
                doomed = gateway.served.descendants()
                gateway.process().kill()
                gateway.served.process.kill()
                wait_for(lambda: not alive(doomed))  # noqa: B023
                gateway = start()
            else:
                programs[victim].kill()
                time.sleep(chance.random())
                programs[victim].start()

        def is_done():
            status, metrics = gateway.status("hall"), gateway.get("/metrics").body
            has_finished = status["state"] == "finished" and not status["pending"]
            return has_finished and metrics.count(b"_buffered 0.0") == 3

        wait_for(is_done, 300)
        stored = gateway.get("/streams/hall/events?limit=1000").json
        counted, status = gateway.get("/streams/hall/counts").json, gateway.status("hall")
        assert all(
            gateway.get(each["snapshot"]).status == 200 for each in stored if "cut" not in each
        )
        wait_for(lambda: json.loads(heard["boxcar/hall/events"][-1]) == redis.events("hall")[-1])
        received = [
            map(json.loads, each) for each in (heard["boxcar/hall/events"], receiver.bodies())
        ]
        sinks = [first_of_each(list(each)) for each in (redis.events("hall"), *received)]

    delivered = [[each for event in events for each in event["events"]] for events in sinks]
    assert delivered[0] == delivered[1] == delivered[2]
    assert sorted(each["id"] for each in delivered[0]) == sorted(each["id"] for each in stored)
    for events in sinks:
        assert list(dict.fromkeys(event["frame"] for event in events)) == list(range(FRAMES))
    visits = defaultdict(list)
    for each in (each for each in delivered[0] if each["type"] in ("entered", "left")):
        visits[each["track_id"]].append(each["type"])
    assert len(visits) >= 6
    assert all(own == ["entered", "left"] * (len(own) // 2) for own in visits.values())

    def kind(row):
        return row.get("zone") or row["line"], row.get("direction") or row["type"]

    in_status = status["zones"] | status["lines"]
    shown = Counter({(name, key): n for name, own in in_status.items() for key, n in own.items()})
    by_hour = sum((Counter({kind(row): row["count"]}) for row in counted), Counter())
    assert Counter(map(kind, delivered[0])) == +shown == by_hour
