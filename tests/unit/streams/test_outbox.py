"""The buffering, retrying and counting that every sink gets."""

import asyncio

import pytest
from tenacity import wait_none

from boxcar.streams.sinks import outbox as outbox_module
from boxcar.streams.sinks.outbox import Delivery, Outbox
from boxcar.streams.sinks.sink import Message, Refusal, Sink, SinkUnavailableError
from boxcar.streams.tally import Tally


class ListSink(Sink):
    name, title, buffer = "list", "The list", 3

    def __init__(self, away_for=0, refuses=None):
        self.taken, self._away_for, self._refuses = [], away_for, refuses

    async def deliver(self, batch):
        if self._away_for:
            self._away_for -= 1
            raise SinkUnavailableError("away")
        self.taken += [message.text for message in batch if message.text != self._refuses]
        return [Refusal("no", final=True) if m.text == self._refuses else None for m in batch]

    async def close(self):
        pass


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(outbox_module, "_PAUSES", wait_none())


def tally_after(texts, *sinks):
    async def send():
        tally, outboxes = Tally(), [Outbox(sink) for sink in sinks]
        for text in texts:
            delivery = Delivery(Message("gate", text, text), tally, len(sinks))
            for outbox in outboxes:
                outbox.add(delivery)
        await asyncio.gather(*(outbox.close() for outbox in outboxes))
        return tally

    return asyncio.run(send())


def test_events_wait_in_order_while_the_sink_is_away():
    sink = ListSink(away_for=4)
    assert (tally_after("abc", sink).published, sink.taken) == (3, list("abc"))


def test_a_full_buffer_drops_the_oldest():
    sink = ListSink()
    assert (tally_after("abcde", sink).dropped["list"], sink.taken) == (2, list("cde"))


def test_a_final_refusal_holds_up_nothing():
    sink = ListSink(refuses="b")
    assert (tally_after("abc", sink).dropped["list"], sink.taken) == (1, list("ac"))


def test_an_event_counts_once_across_sinks():
    tally = tally_after("abc", ListSink(refuses="b"), ListSink(refuses="b"), ListSink())
    assert (tally.published, tally.dropped["list"]) == (2, 1)
