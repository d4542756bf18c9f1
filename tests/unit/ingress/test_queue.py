import asyncio
import functools

import pytest

from boxcar.ingress import queue as queue_module
from boxcar.ingress.lanes import HUGE, LARGE, QUICK
from boxcar.ingress.messages import Route
from boxcar.ingress.queue import DroppedError, LostError, ModelQueue, Ticket
from boxcar.ingress.refusal import Refusal

ROUTE = Route("detector", 100, max_queue=3, max_queue_bytes=100, windows=(2, 1, 1))


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


class Model:
    """A queue in front of a Triton that answers when the test lets it."""

    def __init__(self, **changes):
        self.queue = ModelQueue(ROUTE._replace(**changes))
        self.sent, self.held, self.tickets = [], {}, {}

    async def request(self, body, lane=QUICK):
        async def send():
            self.sent.append(body)
            self.held[body] = asyncio.get_running_loop().create_future()
            try:
                return await self.held[body]
            finally:
                del self.held[body]

        self.tickets[body] = Ticket()
        task = asyncio.create_task(self.queue.run(self.tickets[body], body, lane, send))
        await settle()
        return task

    async def answer(self, body):
        self.held[body].set_result(body.upper())
        await settle()

    async def follow(self, **changes):
        self.queue.follow(self.queue.route._replace(**changes))
        await settle()

    async def die(self):
        await self.follow(paused=True, deaths=self.queue.route.deaths + 1)
        await self.follow(paused=False)


def refusal(task):
    return task.exception().status, task.exception().cause


@in_a_loop
async def test_triton_gets_a_window_and_the_rest_wait_in_order_or_are_refused():
    model = Model()
    tasks = [await model.request(bytes([each])) for each in b"abcdef"]
    assert (list(model.held), model.queue.report().waiting) == ([b"a", b"b"], 3)
    assert refusal(tasks[-1]) == (503, "overload")
    await model.answer(b"b")
    assert (tasks[1].result(), list(model.held)) == (b"B", [b"a", b"c"])


@in_a_loop
async def test_the_window_widens_while_triton_answers_promptly(monkeypatch):
    model = Model(max_queue=20, max_widening=3)
    for each in range(20):
        await model.request(bytes([each]))

    async def sizes(count):
        return [await model.answer(min(model.held)) or len(model.held) for _ in range(count)]

    assert await sizes(5) == [3, 4, 5, 5, 5]
    monkeypatch.setattr(queue_module, "_MAX_QUICK_ANSWER_SECONDS", -1)
    assert await sizes(5) == [4, 3, 2, 2, 2]


@in_a_loop
async def test_large_images_leave_room_for_quick_ones():
    model = Model()
    large = [await model.request(bytes([each]) * 35, LARGE) for each in b"abc"]
    assert [task.done() for task in large] == [False, False, True]
    quick = [await model.request(bytes([each]) * 20) for each in b"de"]
    assert b"d" * 20 in model.held and refusal(quick[1]) == (503, "overload")


@in_a_loop
async def test_a_request_whose_client_left_is_never_sent():
    model = Model(windows=(1, 1, 1))
    tasks = [await model.request(body) for body in (b"a", b"b", b"c")]
    model.tickets[b"b"].leave()
    await model.answer(b"a")
    assert (model.sent, refusal(tasks[1])) == ([b"a", b"c"], (503, "abandoned"))


@in_a_loop
async def test_one_that_triton_has_keeps_its_place_when_its_client_leaves():
    model = Model(windows=(1, 1, 1))
    for body in (b"a", b"b"):
        await model.request(body)
    model.tickets[b"a"].leave()
    await settle()
    assert list(model.held) == [b"a"]


@in_a_loop
async def test_what_a_dead_process_held_is_sent_again_one_at_a_time():
    model = Model()
    tasks = [await model.request(body) for body in (b"a", b"b", b"c")]
    await model.die()
    for _ in range(2):
        (alone,) = model.held
        assert alone != b"c"
        await model.answer(alone)
    await model.answer(b"c")
    assert [task.result() for task in tasks] == [b"A", b"B", b"C"]


@in_a_loop
async def test_a_request_that_kills_three_times_is_refused_from_then_on():
    model = Model()
    killer = await model.request(b"a")
    for _ in range(queue_module.MAX_DEATHS):
        await model.die()
    again = await model.request(b"a")
    assert refusal(killer) == refusal(again) == (500, "fatal")
    assert len(model.sent) == queue_module.MAX_DEATHS


@in_a_loop
async def test_what_killed_one_copy_of_a_model_is_sent_to_the_next():
    model = Model(copy="2")
    await model.request(b"a")
    for _ in range(queue_module.MAX_DEATHS):
        await model.die()
    await model.follow(copy="1")
    again = await model.request(b"a")
    await model.answer(b"a")
    assert again.result() == b"A"


@in_a_loop
async def test_small_images_are_answered_while_a_huge_one_is_sent_again():
    model = Model()
    huge, _ = await model.request(b"h", HUGE), await model.request(b"a")
    await model.die()
    assert list(model.held) == [b"a"]
    await model.answer(b"a")
    await model.request(b"i", HUGE)
    small = await model.request(b"b")
    await model.answer(b"b")
    assert small.result() == b"B" and list(model.held) == [b"h"] and not huge.done()


@in_a_loop
async def test_a_huge_image_is_not_blamed_for_the_deaths_that_small_ones_cause():
    model = Model()
    huge = await model.request(b"h", HUGE)
    for killer in (b"a", b"b", b"c", b"d"):
        task = await model.request(killer)
        for _ in range(queue_module.MAX_DEATHS):
            await model.die()
        assert refusal(task) == (500, "fatal")
    await model.answer(b"h")
    assert huge.result() == b"H"


@in_a_loop
async def test_requests_wait_out_a_repair_but_not_for_ever(monkeypatch):
    model = Model(paused=True)
    task = await model.request(b"a")
    model.queue.time_out()
    await settle()
    assert not (task.done() or model.sent)
    monkeypatch.setattr(queue_module, "MAX_PAUSE_SECONDS", -1)
    model.queue.time_out()
    later = await model.request(b"b")
    assert refusal(task) == refusal(later) == (503, "reloading")


@pytest.mark.parametrize(
    ("error", "tries", "status"), [(LostError, 30, 503), (DroppedError, 4, 400)]
)
@in_a_loop
async def test_sending_again_is_bounded(error, tries, status, monkeypatch):
    monkeypatch.setattr(queue_module, "_RETRY_SECONDS", 0)
    sent = []

    async def send():
        sent.append(1)
        raise error

    with pytest.raises(Refusal) as raised:
        await ModelQueue(ROUTE).run(Ticket(), b"a", QUICK, send)
    assert (len(sent), raised.value.status) == (tries, status)
