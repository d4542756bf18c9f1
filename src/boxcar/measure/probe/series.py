"""Samples of one kind of request, and taking them."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from boxcar.client.address import Address
from boxcar.client.statistics import Totals, totals_of
from boxcar.core.contract import CANARY_SECONDS
from boxcar.core.errors import BoxcarError, ServerError
from boxcar.core.latency import latency_summary, supported_summary
from boxcar.measure.open_loop import at_fixed_rate
from boxcar.measure.probe.callers import Call
from boxcar.measure.probe.cpu import ServerCpu

ROUNDS, BLOCK = 40, 25
_MIN_ROUNDS = 20  # with fewer, one odd round sets the end of an interval
_MAX_FAILURES_IN_A_ROW = 5
_WARM_UP = 20
_MAX_FOREIGN_SHARE = 0.02  # so that one request from the watchdog does not void a long block


@dataclass
class Series:
    """The samples of one kind of request, in one block for each round.

    It holds the call that sends the request, and a `Sampler` fills in the rest. Beside the client's
    latencies it keeps the CPU times and Triton's own counters for the same requests.
    """

    name: str
    call: Call
    model: str | None = None
    """The model whose counters in Triton's statistics describe these requests."""
    gap_ms: float = 0
    blocks: list[list[float]] = field(default_factory=list)
    """For each round, the seconds that each successful request took."""
    server_cpu_ms: list[float] = field(default_factory=list)
    """For each round, the server's CPU time for a request. Empty where it cannot be read."""
    client_cpu_ms: list[float] = field(default_factory=list)
    """For each round, the probe's own."""
    failed: int = 0
    last_error: str = ""
    server: Totals | None = None
    """Triton's totals, over the blocks during which the model answered nobody else."""
    accounted_seconds: float = 0
    """The seconds that the client measured for those same blocks."""
    foreign: int = 0
    """Requests of others that the model answered during the remaining blocks."""
    started: float = field(default_factory=time.monotonic)
    ended: float = 0

    @property
    def samples(self) -> list[float]:
        return [sample for block in self.blocks for sample in block]

    def figure(self, name: str) -> float:
        """A figure of `latency_summary`, such as "p50", in milliseconds."""
        return latency_summary(self.samples)[name] or 0.0

    def supported(self, name: str) -> float | None:
        """A percentile in milliseconds, or None if there are too few samples for it."""
        return supported_summary(self.samples)[name]

    @property
    def had_other_traffic(self) -> bool:
        """Whether others called the model, apart from the server's own watchdog."""
        seconds = max(0, self.ended - self.started)  # a series with no model is never ended
        return self.foreign > 1 + seconds / CANARY_SECONDS

    def server_share(self) -> dict[str, float] | None:
        """Splits the mean latency into the server's parts and the rest, in milliseconds.

        Returns None if Triton's counters cover under half of the samples.
        """
        if self.server is None or 2 * self.server.succeeded < len(self.samples):
            return None
        share = {
            part: self.server.mean_ms(getattr(self.server, part))
            for part in ("queue", "input", "compute", "output")
        }
        inside = max(self.server.mean_ms(self.server.total), sum(share.values()))
        share["other_server"] = inside - sum(share.values())
        share["client_and_network"] = self.accounted_seconds * 1e3 / self.server.succeeded - inside
        return {part: round(ms, 4) for part, ms in share.items()}

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "count": len(self.samples),
            "failed": self.failed,
            "ms": supported_summary(self.samples),
            "share_ms": self.server_share(),
            "samples_ms": [[round(s * 1e3, 5) for s in block] for block in self.blocks],
            "server_cpu_ms": [round(ms, 5) for ms in self.server_cpu_ms],
        }


def rounds_within(seconds: float) -> Iterator[int]:
    """Yields the rounds' numbers. After twice the time it stops, once it has enough rounds."""
    deadline = time.monotonic() + 2 * seconds
    for number in range(ROUNDS):
        if number >= _MIN_ROUNDS and time.monotonic() > deadline:
            return
        yield number


class Sampler:
    """Sends the requests of a `Series`, and records what they took.

    Around each block it reads Triton's statistics at `address`, and the server's CPU clocks if it
    has them. It keeps no samples itself. A failed request is counted, and never used as a sample.
    """

    def __init__(self, address: Address, cpu: ServerCpu | None = None) -> None:
        self._address, self._cpu = address, cpu

    def interleave(self, every: Sequence[Series], block: int, seconds: float) -> None:
        """Samples the series in short turns, so that a noisy moment hits them all alike."""
        for series in every:
            self.warm(series)
        for _ in rounds_within(seconds):
            for series in every:
                self.take(series, block, seconds / ROUNDS / len(every))

    def warm(self, series: Series) -> None:
        self.take(Series(series.name, series.call, series.model), _WARM_UP, 0.1)

    def take(self, series: Series, count: int, seconds: float) -> None:
        """Adds one block of samples to the series."""
        with self.counted(series) as block:
            server = self._cpu.seconds() if self._cpu else 0
            client = time.thread_time()
            deadline, failures = time.perf_counter() + seconds, series.failed
            while len(block) < count and (not block or time.perf_counter() < deadline):
                if series.gap_ms:
                    time.sleep(series.gap_ms / 1e3)
                self._attempt(series, block)
                if series.failed - failures >= _MAX_FAILURES_IN_A_ROW and not block:
                    raise ServerError(f"Every request to {series.name} fails: {series.last_error}")
            series.client_cpu_ms.append((time.thread_time() - client) * 1e3 / len(block))
            if self._cpu:
                series.server_cpu_ms.append((self._cpu.seconds() - server) * 1e3 / len(block))

    def at_fixed_rate(self, series: Series, rate: float, seconds: float) -> None:
        with self.counted(series) as block:
            paced = at_fixed_rate(lambda _: series.call(), rate, max(1, round(rate * seconds)))
            block += paced.latencies
            series.failed += len(paced.errors)
            series.last_error = paced.errors[0] if paced.errors else ""
            if not block:
                raise ServerError(f"Every request to {series.name} fails: {series.last_error}")

    @contextmanager
    def counted(self, series: Series) -> Iterator[list[float]]:
        """Yields a block to fill, and records what Triton counted meanwhile."""
        block: list[float] = []
        before = self._totals(series)
        yield block
        series.blocks.append(block)
        if before is None:
            return
        sent = len(block)
        for _ in range(50):  # Triton counts a request just after answering it
            after = self._totals(series) or before
            if (after - before).succeeded >= sent:
                break
            time.sleep(0.001)
        series.ended = time.monotonic()
        foreign = (after - before).succeeded - sent
        series.foreign += max(0, foreign)
        if sent and 0 <= foreign <= _MAX_FOREIGN_SHARE * sent:
            series.server = (series.server or Totals()) + (after - before)
            series.accounted_seconds += sum(block) * (sent + foreign) / sent

    def is_unused(self, model: str) -> bool:
        with suppress(BoxcarError):
            return not totals_of(self._address, model).succeeded
        return False

    def _totals(self, series: Series) -> Totals | None:
        with suppress(BoxcarError):  # statistics can be switched off, or closed to clients
            return totals_of(self._address, series.model) if series.model else None
        return None

    def _attempt(self, series: Series, seconds: list[float]) -> None:
        since = time.perf_counter()
        try:
            series.call()
        except BoxcarError as error:
            series.failed += 1
            series.last_error = str(error)
        except OSError as error:
            raise ServerError(
                f"{self._address} stopped answering during the run "
                f"({error.strerror or error}). Check the server's log."
            ) from error
        else:
            seconds.append(time.perf_counter() - since)
