"""The CPU time of each part of the raw wire, over that of the library call that it replaces."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import tritonclient.grpc
import tritonclient.http

import boxcar
from benchmarks.fixtures.harness import Served, spread
from boxcar.client import wire
from boxcar.client.address import Address
from boxcar.client.pool import ConnectionPool
from boxcar.client.wire.grpc import GrpcConnection, grpc_request

_REQUESTS = 30

Turn = Callable[[], object]
"""Sends `_REQUESTS` requests, one after another."""


def repeated(call: Callable[[], object]) -> Turn:
    return lambda: [call() for _ in range(_REQUESTS)]


def with_tritonclient(triton: Any, address: Address, image: bytes, stack: ExitStack) -> Turn:
    """Its input is prepared once, as the wire's request is."""
    client = stack.enter_context(closing(triton.InferenceServerClient(address.authority)))
    tensor = triton.InferInput("image", [1], "BYTES")
    tensor.set_data_from_numpy(np.array([image], object))
    return repeated(partial(client.infer, "detect", [tensor]))


def over_http(server: Served, image: bytes, stack: ExitStack) -> tuple[Turn, Turn]:
    connection = stack.enter_context(closing(wire.HttpConnection(server.address)))
    request = wire.image_request(server.address, "detect", image)
    ours = repeated(lambda: connection.send(request).checked())
    return ours, with_tritonclient(tritonclient.http, server.address, image, stack)


def over_grpc(server: Served, image: bytes, stack: ExitStack) -> tuple[Turn, Turn]:
    address = Address.parse(server.grpc_url)
    connection = stack.enter_context(closing(GrpcConnection(address)))
    content = len(image).to_bytes(4, "little") + image
    request = grpc_request("detect", [wire.RawTensor("image", "BYTES", [1], content)])
    ours = repeated(partial(connection.send, request))
    return ours, with_tritonclient(tritonclient.grpc, address, image, stack)


def with_asyncio(server: Served, image: bytes, stack: ExitStack) -> tuple[Turn, Turn]:
    loop = stack.enter_context(closing(asyncio.new_event_loop()))
    pool, client = ConnectionPool(server.address), boxcar.AsyncClient(server.url)
    stack.callback(pool.close)
    stack.callback(lambda: loop.run_until_complete(client.close()))

    def turn_of(call: Callable[[], Awaitable[object]]) -> Turn:
        async def send_all() -> None:
            for _ in range(_REQUESTS):
                await call()

        return lambda: loop.run_until_complete(send_all())

    return turn_of(lambda: pool.infer("detect", image, {})), turn_of(lambda: client.detect(image))


def cpu_ms(turn: Turn) -> float:
    started = time.process_time()
    turn()
    return (time.process_time() - started) * 1e3 / _REQUESTS


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("photo", type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", type=click.IntRange(3), default=15, show_default=True)
def main(model: Path, photo: Path, rounds: int) -> None:
    parts = {"HTTP": over_http, "gRPC": over_grpc, "asyncio": with_asyncio}
    with Served(model) as server:
        for name, connect in parts.items():
            with ExitStack() as stack:
                ours, theirs = connect(server, photo.read_bytes(), stack)
                costs = [(cpu_ms(ours), cpu_ms(theirs)) for _ in range(1 + rounds)][1:]
            ratios = [wire_ms / library_ms for wire_ms, library_ms in costs]
            own_ms = [wire_ms for wire_ms, _ in costs]
            click.echo(f"{name:8}{spread(own_ms)} ms, {spread(ratios)} of the library's")


if __name__ == "__main__":
    main()
