"""One process of the ingress, as the supervisor starts it."""

import gc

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
    gc.freeze()  # so that a collection does not walk the imported modules
    run_child(_serve, "The ingress: ")
