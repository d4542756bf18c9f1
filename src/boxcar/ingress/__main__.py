"""One process of the ingress. It ends when its pipe to the supervisor does."""

import asyncio
import logging
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection as Pipe

import uvloop

from boxcar.ingress.front import Front
from boxcar.ingress.service import serve


async def _serve(supervisor: Pipe) -> None:
    loop, settings = asyncio.get_running_loop(), supervisor.recv()
    front = Front(settings, supervisor.recv())

    def follow() -> None:
        try:
            front.follow(supervisor.recv())
            supervisor.send(front.report())
        except (EOFError, OSError):
            os._exit(0)

    def on_open() -> None:
        supervisor.send(front.report())
        loop.add_reader(supervisor.fileno(), follow)

    await serve(front, on_open)


def main(descriptor: str) -> None:
    logging.basicConfig(format="The ingress: %(message)s")
    with suppress(EOFError, BrokenPipeError):
        uvloop.run(_serve(Pipe(int(descriptor))))
    os._exit(0)  # gRPC's threads would hold up Python's own exit


if __name__ == "__main__":
    main(*sys.argv[1:])
