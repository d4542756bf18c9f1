"""What the ingress costs: one server with it and one with --direct, in alternating turns."""

from __future__ import annotations

import statistics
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

_CLIENTS, _ALONE = 16, 40


def way_to(address: Address, images: Sequence[bytes]) -> Connect:
    if not address.grpc:
        return over_http(address, [wire.image_request(address, "detect", each) for each in images])
    messages = [grpc_request("detect", [wire.RawTensor.of_bytes("image", each)]) for each in images]

    @contextmanager
    def connect() -> Iterator[Send]:
        with closing(GrpcConnection(address)) as line:
            yield lambda number: line.send(messages[number % len(messages)])

    return connect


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
        first, second = pair(number, 1, _ALONE)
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
        ):
            for addresses in zip(usual.both, direct.both, strict=True):
                ours, other = (way_to(address, images) for address in addresses)
                click.echo(f"{addresses[0].scheme}: {compare(ours, other, rounds, len(images))}")


if __name__ == "__main__":
    main()
