"""Breaks, rebuilds and overloads a real server under load, and reports the effects."""

from __future__ import annotations

import asyncio
import logging
import signal
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click

import boxcar
from benchmarks.fixtures.harness import Served, alive
from benchmarks.fixtures.traffic import Traffic, wait_for
from boxcar.client import wire
from boxcar.core.latency import latency_summary
from boxcar.measure.load import over_http, run_load

FAULTS = {
    "kill Triton": ("tritonserver", signal.SIGKILL),
    "kill preprocess": ("detect_preprocess", signal.SIGKILL),
    "kill detector": ("detect_detector", signal.SIGKILL),
    "kill postprocess": ("detect_postprocess", signal.SIGKILL),
    "stop detector": ("detect_detector", signal.SIGSTOP),
}
_MAX_CONNECTIONS = 2000
_RECOVERED = "is serving again"


def recovery_seconds(server: Served, image: bytes, fault: str) -> float:
    """The longest that a request took, over HTTP or gRPC. Raises if one failed or was wrong."""
    part, how = FAULTS[fault]
    traffic = Traffic(server.both, image, clients=8)
    right, regions = traffic.one(), server.shared_memory()
    triton, recoveries = server.process_of("tritonserver"), server.log.count(_RECOVERED)
    processes = [triton, *triton.children(recursive=True)]
    with traffic:
        traffic.wait_for_more(20)
        server.process_of(part).send_signal(how)
        wait_for(lambda: server.log.count(_RECOVERED) > recoveries)
        traffic.wait_for_more(20)
    if wrong := [answer for answer in traffic.answers if answer.content != right]:
        raise AssertionError(f"{fault}: {len(wrong)} requests failed, such as {wrong[0]}")
    has_leaked = alive(processes) or not regions or any(each.exists() for each in regions)
    if part == "tritonserver" and has_leaked:
        raise AssertionError("leaked processes or shared memory")
    return max(answer.seconds for answer in traffic.answers)


def kill_one_of_three(server: Served, image: bytes, names: Sequence[str]) -> list[Traffic]:
    """Kills the first detector's process while each of them has HTTP and gRPC clients."""
    every = [Traffic(server.both, image, name=name) for name in names]
    recoveries = server.log.count(_RECOVERED)
    with ExitStack() as running:
        for traffic in every:
            running.enter_context(traffic).wait_for_more()
        server.process_of(f"{names[0]}_detector").kill()
        wait_for(lambda: server.log.count(_RECOVERED) > recoveries)
        for traffic in every:
            traffic.wait_for_more()
    return every


def switch_versions(server: Served, model: Path, root: Path, image: bytes, times: int) -> Traffic:
    """Builds with two settings in turn, each time waiting until the server has followed."""
    with Traffic(server.both, image) as traffic:
        for number in range(times):
            followed = server.log.count("Serving version")
            options = {"max_detections": 1 if number % 2 == 0 else 300}
            boxcar.build(model, root, backend="onnxruntime", device="cpu", **options)
            wait_for(lambda: server.log.count("Serving version") > followed)  # noqa: B023
    return traffic


async def overload(server: Served, request: bytes, rate: float, seconds: float) -> None:
    """An open loop: requests leave on schedule, whether or not earlier ones were answered."""
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    statuses: Counter[object] = Counter()
    latencies: dict[int, list[float]] = {}
    memory: list[float] = []

    async def send() -> None:
        sent = time.perf_counter()
        reader, writer = (
            idle.pop()
            if idle
            else await asyncio.open_connection(server.address.host, server.address.port)
        )
        writer.write(request)
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(head.split(b"\r\ncontent-length:")[1].split(b"\r")[0]))
        idle.append((reader, writer))
        statuses[int(head[9:12])] += 1
        latencies.setdefault(int(head[9:12]), []).append(time.perf_counter() - sent)

    pending: set[asyncio.Task[None]] = set()
    started, due = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        for _ in range(int(elapsed * rate) - due):
            due += 1
            if len(pending) >= _MAX_CONNECTIONS:
                statuses["not sent"] += 1
                continue
            pending.add(task := asyncio.create_task(send()))
            task.add_done_callback(pending.discard)
        if elapsed > 5 * (len(memory) + 1):
            memory.append(await asyncio.to_thread(server.memory_mib))
        await asyncio.sleep(0.005)
    await asyncio.gather(*pending)
    for _, writer in idle:
        writer.close()
    click.echo(f"overload: {due} requests at {rate:.0f} a second, answers {dict(statuses)}")
    for status, each in sorted(latencies.items()):
        halves = [
            latency_summary(half) for half in (each[: len(each) // 2], each[len(each) // 2 :])
        ]
        shown = [{name: half[name] for name in ("p50", "p99", "max")} for half in halves]
        click.echo(f"  {status}, ms in each half: {shown}")
    click.echo(f"  MiB every 5 s: {[round(mib) for mib in memory]}")


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("photo", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--part",
    "parts",
    multiple=True,
    type=click.Choice(["faults", "switches", "overload", "neighbours"]),
)
@click.option("--times", default=10, show_default=True, help="Of each fault.")
def main(model: Path, photo: Path, parts: tuple[str, ...], times: int) -> None:
    logging.disable(logging.WARNING)
    image = photo.read_bytes()
    with tempfile.TemporaryDirectory() as scratch:
        root = boxcar.build(model, scratch, backend="onnxruntime", device="cpu")
        for fault in FAULTS if "faults" in parts or not parts else ():
            seconds = []
            for _ in range(times):
                with Served("--repository", root) as server:
                    seconds.append(recovery_seconds(server, image, fault))
            click.echo(
                f"{fault}: {len(seconds)} times with no failed request; the slowest request took "
                f"{statistics.median(seconds):.1f} s in the median, and {max(seconds):.1f} at most"
            )
        if "switches" in parts or not parts:
            with Served("--repository", root) as server:
                answers = switch_versions(server, model, root, image, 20).answers
            statuses, kinds = Counter(a.status for a in answers), len({a.content for a in answers})
            click.echo(f"20 switches: statuses {dict(statuses)}, {kinds} distinct answers")
        if "overload" in parts or not parts:
            with Served("--repository", root) as server:
                request = wire.image_request(server.address, "detect", image)
                capacity = run_load(over_http(server.address, [request]), 16, 1000).rate
                asyncio.run(overload(server, request, 10 * capacity, 60))
                click.echo(f"  restarts: {server.metric('boxcar_restarts'):.0f}")
        if "neighbours" in parts or not parts:
            names = ("detect", "second", "third")
            for name in names[1:]:
                boxcar.build(model, root, name=name, backend="onnxruntime", device="cpu")
            tallies = {name: Counter[int]() for name in names}
            with Served("--repository", root) as server:
                for _ in range(times):
                    for name, traffic in zip(
                        names, kill_one_of_three(server, image, names), strict=True
                    ):
                        tallies[name].update(answer.status for answer in traffic.answers)
                restarts = server.metric("boxcar_restarts")
            click.echo(f"{times} kills of detect's detector: {tallies}, {restarts:.0f} restarts")


if __name__ == "__main__":
    main()
