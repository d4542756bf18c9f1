"""One process of the ingress, as the supervisor starts it."""

import gc
import os
from contextlib import suppress

from boxcar.ingress.front import Front
from boxcar.ingress.messages import Report, State
from boxcar.ingress.service import serve
from boxcar.ingress.tracing import tracer_if_asked_for
from boxcar.processes.link import Link, run_child


async def _serve(link: Link) -> None:
    with tracer_if_asked_for() as tracer:
        await _serve_with(link, Front(link.settings, link.state, tracer))


async def _serve_with(link: Link, front: Front) -> None:
    def answer(state: State) -> Report:
        front.follow(state)
        return front.report()

    def stop() -> None:
        front.follow(link.state._replace(stopping=True))

    await serve(front, lambda: link.open(answer, stop))


if __name__ == "__main__":
    # As in Triton, a thread that wakes then interrupts no other. gRPC wakes many for each call.
    with suppress(OSError):  # a sandbox may forbid it
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    gc.freeze()  # so that a collection does not walk the imported modules
    run_child(_serve, "The ingress: ")
