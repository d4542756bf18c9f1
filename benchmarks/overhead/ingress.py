"""What the ingress costs: one server with it and one with --direct, in alternating turns."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import click

import boxcar
from benchmarks.fixtures.harness import Served, jpegs_in, spread
from boxcar.client import wire
from boxcar.client.address import Address
from boxcar.client.wire.grpc import GrpcConnection, grpc_request
from boxcar.measure.load import Connect, Load, Send, over_http, run_load

_CLIENTS, _SINGLE_CLIENT_REQUESTS = 16, 40
# The least that any proxy on grpcio costs, as that passes each call between threads several times.
# It checks, counts and queues nothing.
_BARE_PROXY = """
import sys, grpc, uvloop
async def main(service="inference.GRPCInferenceService"):
    triton = grpc.aio.insecure_channel(sys.argv[1]).unary_unary(f"/{service}/ModelInfer")
    async def infer(message, context):
        return await triton(message)
    methods = {"ModelInfer": grpc.unary_unary_rpc_method_handler(infer)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(service, methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()
uvloop.run(main())
"""


def connect_to(address: Address, images: Sequence[bytes]) -> Connect:
    if not address.grpc:
        return over_http(address, [wire.image_request(address, "detect", each) for each in images])
    messages = [grpc_request("detect", [wire.RawTensor.of_bytes("image", each)]) for each in images]

    @contextmanager
    def connect() -> Iterator[Send]:
        with closing(GrpcConnection(address)) as line:
            yield lambda number: line.send(messages[number % len(messages)])

    return connect


@contextmanager
def bare_proxy(triton: Address) -> Iterator[Address]:
    command = [sys.executable, "-c", _BARE_PROXY, triton.authority]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as proxy:
        try:
            assert proxy.stdout is not None
            yield Address("grpc", "127.0.0.1", int(proxy.stdout.readline()))
        finally:
            proxy.kill()


def compare(ours: Connect, other: Connect, rounds: int, requests: int) -> str:
    """Each round gives both the same images, and the two take turns at going first."""

    def pair(number: int, clients: int, count: int) -> list[Load]:
        order = 1 if number % 2 else -1
        loads = [run_load(way, clients, count, number * count) for way in (ours, other)[::order]]
        if errors := [error for load in loads for error in load.errors]:
            raise click.ClickException(errors[0])
        return loads[::order]

    pair(0, _CLIENTS, requests)
    shares, added = [], []
    for number in range(rounds):
        first, second = pair(number, _CLIENTS, requests)
        shares.append(first.rate / second.rate)
        first, second = pair(number, 1, _SINGLE_CLIENT_REQUESTS)
        differences = (a - b for a, b in zip(first.latencies, second.latencies, strict=True))
        added.append(statistics.median(differences) * 1e3)
    return f"{spread(shares, 3)} of the throughput, and {spread(added)} ms more for one client"


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option("--images", "folder", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", type=click.IntRange(3), default=21, show_default=True)
def main(model: Path, folder: Path, rounds: int) -> None:
    images = jpegs_in(folder)
    with tempfile.TemporaryDirectory() as scratch:
        root = boxcar.build(model, scratch, device="cpu")
        with (
            Served("--repository", root) as usual,
            Served("--repository", root, "--direct") as direct,
            bare_proxy(direct.grpc_address) as bare,
        ):
            pairs = {
                "HTTP": (usual.address, direct.address),
                "gRPC": (usual.grpc_address, direct.grpc_address),
                "A bare proxy on grpcio": (bare, direct.grpc_address),
            }
            for name, addresses in pairs.items():
                ours, other = (connect_to(address, images) for address in addresses)
                click.echo(f"{name}: {compare(ours, other, rounds, len(images))}")


if __name__ == "__main__":
    main()
