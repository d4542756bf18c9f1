"""One process of the ingress, as the supervisor starts it."""

from boxcar.ingress.front import Front
from boxcar.ingress.messages import Report, State
from boxcar.ingress.service import serve
from boxcar.processes.link import Link, run_child


async def _serve(link: Link) -> None:
    front = Front(link.settings, link.state)

    def answer(state: State) -> Report:
        front.follow(state)
        return front.report()

    def stop() -> None:
        front.follow(link.state._replace(stopping=True))

    await serve(front, lambda: link.open(answer, stop))


if __name__ == "__main__":
    run_child(_serve, "The ingress: ")
