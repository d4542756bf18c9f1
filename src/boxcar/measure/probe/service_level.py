"""Whether a detector meets a latency budget at a fixed rate of images, and up to which rate."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from boxcar.client import control, wire
from boxcar.client.address import Address
from boxcar.core.contract import DEFAULT_NAME
from boxcar.core.errors import BoxcarError, RequestError
from boxcar.core.latency import MIN_SAMPLES, latency_summary, supported_summary
from boxcar.measure.load import Send, run_load
from boxcar.measure.machine import describe_machine
from boxcar.measure.open_loop import Paced, at_fixed_rate, for_each_thread
from boxcar.vision.images import as_payload

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MAX_HELD_BYTES = 256 * 2**20
_TIMEOUT = 60
_SATURATING_CLIENTS = 16
_PRECISION, _MAX_TRIALS = 1.07, 10
_MIN_SHARE = 1 / 16  # of the rate that is tried first
_HOPELESS_SHARE = 0.1  # a search gives a trial up when this share in a row is over the budget


@dataclass(frozen=True)
class Budget:
    """The highest latencies that pass. None sets no limit."""

    p50_ms: float | None
    p99_ms: float | None


@dataclass(frozen=True)
class Trial:
    """The outcome of sending requests at one rate."""

    rate: float
    paced: Paced
    budget: Budget

    @property
    def misses(self) -> list[str]:
        """Describes each way in which the budget was missed. A failed request is always one."""
        paced, figures = self.paced, latency_summary(self.paced.latencies)
        total = len(paced.latencies) + len(paced.errors)
        misses = []
        for name, limit_ms in {"p50": self.budget.p50_ms, "p99": self.budget.p99_ms}.items():
            name = name if len(paced.latencies) >= MIN_SAMPLES.get(name, 1) else "max"
            if limit_ms and (figure := figures[name]) and figure > limit_ms:
                misses.append(f"{name} is {figure:.1f} ms, over the budget of {limit_ms:g}")
        if paced.errors:
            misses.append(f"{len(paced.errors)} of {total} failed: {paced.errors[0].rstrip('.')}")
        return misses

    @property
    def client_ms(self) -> float:
        """How late the probe itself sent them, at p99."""
        return latency_summary(self.paced.delays)["p99"] or 0

    def to_dict(self) -> dict[str, Any]:
        return {
            "rate": self.rate,
            "count": len(self.paced.latencies),
            "failed": len(self.paced.errors),
            "connections": self.paced.connections,
            "ms": supported_summary(self.paced.latencies),
            "sent_late_p99_ms": self.client_ms,
            "misses": self.misses,
            "samples_ms": [round(seconds * 1e3, 3) for seconds in self.paced.latencies],
        }


class Service:
    """Sends the user's images to a detector, at Triton's port or at the gateway's.

    The requests are prepared once and kept in memory. `boxcar probe --images` calls `warm`, and
    then `trial` for a given rate or `search` for the highest one.
    """

    def __init__(self, address: Address, model: str | None, files: Sequence[Path]) -> None:
        self.address, self.is_gateway = address, _is_a_gateway(address)
        self._files = files
        self._requests: list[bytes] = []
        held_bytes = 0
        for file in files:
            self._requests.append(self._request(model, as_payload(file)))
            held_bytes += len(self._requests[-1])
            if held_bytes > _MAX_HELD_BYTES:
                break

    def warm(self, seconds: float) -> None:
        """Sends each image once, until the time is up. Raises if one is refused."""
        deadline = time.monotonic() + seconds
        with self._sender() as send:
            for number in range(len(self._requests)):
                try:
                    send(number)
                except RequestError as error:
                    raise RequestError(f"{self._files[number]}: {error}") from error
                except OSError as error:
                    raise control.unreachable(self.address, error) from error
                if time.monotonic() > deadline:
                    break

    def trial(self, rate: float, total: int, budget: Budget, stop_early: bool = False) -> Trial:
        """Sends `total` requests. With `stop_early`, it stops once the budget cannot be met."""
        limit = (budget.p99_ms or math.inf) / 1e3

        def hopeless(paced: Paced) -> bool:
            recent = paced.latencies[-math.ceil(_HOPELESS_SHARE * total) :]
            return stop_early and len(recent) >= _HOPELESS_SHARE * total and min(recent) > limit

        with self._sender() as send:
            return Trial(rate, at_fixed_rate(send, rate, total, hopeless), budget)

    def search(self, seconds: float, budget: Budget) -> list[Trial]:
        """Finds the highest rate within the budget, by bisection from near full throughput."""
        clients = _SATURATING_CLIENTS
        first = rate = 0.8 * run_load(self._sender, clients, 4 * clients).rate
        low, high, trials = 0.0, math.inf, list[Trial]()
        while len(trials) < _MAX_TRIALS and rate > _MIN_SHARE * first:
            rate = float(f"{rate:.3g}")
            total = max(MIN_SAMPLES["p99"], round(rate * seconds))
            trial = self.trial(rate, total, budget, stop_early=True)
            trials.append(trial)
            log.info("%g a second: %s.", rate, (trial.misses or ["met"])[0])
            low, high = (low, rate) if trial.misses else (rate, high)
            if high <= _PRECISION * low:
                break
            rate = min(1.4 * low, math.sqrt(low * high)) if low else high / 2
        return trials

    def report(self, trials: Sequence[Trial], budget: Budget) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "url": str(self.address),
            "target": "gateway" if self.is_gateway else "triton",
            "machine": describe_machine(),
            "images": len(self._requests),
            "budget": vars(budget),
            "highest_rate": max((each.rate for each in trials if not each.misses), default=None),
            "trials": [each.to_dict() for each in trials],
        }

    def _request(self, model: str | None, image: bytes) -> bytes:
        if not self.is_gateway:
            return wire.image_request(self.address, model or DEFAULT_NAME, image)
        path = f"/models/{quote(model, safe='')}/detect" if model else "/detect"
        return wire.http_request(
            self.address, path, image, {"Content-Type": "application/octet-stream"}
        )

    @contextmanager
    def _sender(self) -> Iterator[Send]:
        with ExitStack() as stack:
            connection = for_each_thread(stack, lambda: wire.HttpConnection(self.address, _TIMEOUT))
            yield (
                lambda number: (
                    connection().send(self._requests[number % len(self._requests)]).checked()
                )
            )


def _is_a_gateway(address: Address) -> bool:
    """Asks for /live, which only the gateway has."""
    try:
        control.exchange(address, "/live")
    except BoxcarError:
        return False
    return True
