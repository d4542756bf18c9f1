"""Splitting the time of `time curl ... && sleep 0.1` into its parts."""

from __future__ import annotations

import subprocess
import time
from dataclasses import dataclass
from statistics import median
from typing import Any

from boxcar.client.statistics import Totals
from boxcar.core.errors import ServerError
from boxcar.measure.probe.series import Sampler, Series

_PAUSE_SECONDS = 0.1
_TIMINGS = "%{http_code} %{time_connect} %{time_total}"


@dataclass(frozen=True)
class CurlBreakdown:
    """The parts of a curl call.

    Each is measured by itself, so their sum is a check on the total.
    """

    samples_ms: dict[str, list[float]]

    @property
    def total(self) -> float:
        return median(self.samples_ms["total"])

    @property
    def parts(self) -> dict[str, float]:
        """Each part's median, in milliseconds."""
        return {name: median(ms) for name, ms in self.samples_ms.items() if name != "total" and ms}

    def to_dict(self) -> dict[str, Any]:
        return {"total_ms": self.total, "parts_ms": self.parts, "samples_ms": self.samples_ms}


def time_curl(sampler: Sampler, url: str, model: str, body: bytes, count: int) -> CurlBreakdown:
    # -q leaves out ~/.curlrc. Both commands get the same options, which curl takes time to parse.
    options = ["-q", "-sS", "-g", "--noproxy", "*", "-m", "60", "-o", "/dev/null", "-w", _TIMINGS]
    options += ["-H", "Content-Type: application/json", "--data-binary", body.decode()]
    names = (
        "total",
        "curl starting and exiting",
        "connecting",
        "inside Triton",
        "sending and waking",
    )
    samples: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(count):
        start_up, _ = _timed(["curl", *options, "file:///dev/null"])
        series = Series("curl", lambda: None, model)
        with sampler.counted(series) as block:
            total, printed = _timed(["curl", *options, url])
            status, connected, finished = printed.replace(",", ".").split()
            if status != "200":
                raise ServerError(f"curl's request to {url} failed with status {status}.")
            block.append(total)
        connect, transfer = float(connected) * 1e3, (float(finished) - float(connected)) * 1e3
        measured = [total, start_up, connect]
        if not series.foreign:  # with other traffic, Triton's counters would include that too
            server = series.server or Totals()
            inside = server.mean_ms(server.total)
            measured += [inside, transfer - inside]
        for name, ms in zip(names, measured, strict=False):
            samples[name].append(round(ms, 4))
    return CurlBreakdown(samples)


def _timed(command: list[str]) -> tuple[float, str]:
    time.sleep(_PAUSE_SECONDS)
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    milliseconds = (time.perf_counter() - started) * 1e3
    if done.returncode:
        raise ServerError(f"curl failed: {' '.join(done.stderr.split())}. Check the server's log.")
    return milliseconds, done.stdout
