"""The waiting, retrying and counting that every sink gets."""

import asyncio
import random
import time

import pytest

from boxcar.streams.sinks.sink import Refusal
from boxcar.streams.tally import Tally

from tests.support.publishing import ListSink, frame_event, never, publishing, until


def publish(publisher, ids, tally=None):
    tally = tally or Tally()
    for id in ids:
        publisher.publish(frame_event(id), tally)
    return tally


async def test_events_wait_for_a_sink_across_a_restart(tmp_path):
    present, away = ListSink("a"), ListSink("b", is_away=True)
    async with publishing(tmp_path, present, away) as publisher:
        assert publish(publisher, "xyz").published == 0
    away.is_away = False
    async with publishing(tmp_path, present, away) as publisher:
        tally = publish(publisher, "w")
    async with publishing(tmp_path, present, away):
        await asyncio.sleep(0.05)
    assert (present.ids, away.ids, tally.published) == (list("xyzw"), list("xyzw"), 1)


async def test_they_also_wait_through_a_run_without_that_sink(tmp_path, log):
    async with publishing(tmp_path, ListSink("mqtt", is_away=True)) as publisher:
        publish(publisher, "xy")
    async with publishing(tmp_path, new := ListSink("redis")) as publisher:
        publish(publisher, "z")
    async with publishing(tmp_path, back := ListSink("mqtt")):
        await until(lambda: back.ids == list("xy"))
    assert new.ids == ["z"] and "2 events wait in the store until the server runs" in log.text


async def test_a_full_buffer_drops_the_oldest(tmp_path, log):
    async with publishing(tmp_path, sink := ListSink(buffer=3)) as publisher:
        tally = publish(publisher, "abcde")
    assert (tally.dropped["list"], sink.ids) == (2, list("cde"))
    assert "its buffer is full" in log.text


async def test_a_final_refusal_holds_up_nothing_and_counts_once_across_sinks(tmp_path):
    sinks = [ListSink(name, refusals={"b": never()}) for name in "pq"]
    async with publishing(tmp_path, *sinks, ListSink()) as publisher:
        tally = publish(publisher, "abc")
    assert (tally.published, tally.dropped.total(), sinks[0].ids) == (2, 1, list("ac"))


async def test_a_sink_is_left_alone_for_as_long_as_it_asks_and_the_order_holds(tmp_path):
    sink, started = ListSink(refusals={"b": [Refusal("busy", retry_after=0.3)]}), time.monotonic()
    async with publishing(tmp_path, sink) as publisher:
        publish(publisher, "abc")
        await until(lambda: "b" in sink.ids)
    assert time.monotonic() - started >= 0.3 and sink.ids[-2:] == list("bc")


@pytest.mark.parametrize("seed", range(4))
async def test_whenever_sinks_are_away_each_gets_every_event_once_and_in_order(seed, tmp_path):
    chance, sinks, tally = random.Random(seed), [ListSink(name) for name in "pqr"], Tally()
    async with publishing(tmp_path, *sinks) as publisher:
        for number in range(1500):
            kinds = ["entered"] if chance.random() < 0.02 else []
            publisher.publish(frame_event(number, *kinds), tally)
            if chance.random() < 0.03:
                chance.choice(sinks).is_away ^= True
                await asyncio.sleep(chance.random() / 50)
        for sink in sinks:
            sink.is_away = False
        await until(lambda: tally.published == 1500)
    assert [sink.ids for sink in sinks] == [list(map(str, range(1500)))] * 3
