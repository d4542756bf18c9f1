"""What was measured at one server setting, protocol and concurrency."""

from __future__ import annotations

import statistics
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from boxcar.client.statistics import Totals
from boxcar.core.arrays import Array
from boxcar.core.latency import latency_summary
from boxcar.measure.bench.matrix import Setting


@dataclass
class Cell:
    """One point of the matrix, and the figures of all its rounds."""

    setting: Setting
    protocol: str
    concurrency: int
    built: Setting | None = None
    """The setting that the build ended up with."""
    problem: str | None = None
    """Why it could not run, or why its figures do not count."""
    rates: list[float] = field(default_factory=list)
    """The images a second in each round."""
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    errors: Counter[str] = field(default_factory=Counter)
    objects: int = 0
    steps: dict[str, Totals] = field(default_factory=dict)
    peak_memory_mib: float | None = None
    gpu_memory_mib: int | None = None
    found: dict[int, Array] = field(default_factory=dict)
    """The detections, by the image's number."""
    agreement: float | None = None
    """How well its detections agree with those of the most typical cell, from 0 to 1."""
    differs: bool = False

    @property
    def rate(self) -> float:
        return statistics.median(self.rates or [0])

    @property
    def latency_ms(self) -> dict[str, float | None]:
        return latency_summary(self.latencies)

    @property
    def mean_batch(self) -> float | None:
        return self.steps["detector"].mean_batch if "detector" in self.steps else None

    @property
    def is_reduced(self) -> bool:
        """Whether it was asked for in a precision that is known to move boxes."""
        return self.setting.precision in ("int8", "bf16")

    def __str__(self) -> str:
        clients = f"{self.concurrency} clients" if self.concurrency > 1 else "1 client"
        return f"{self.built or self.setting}; {self.protocol}, {clients}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "setting": asdict(self.setting),
            "built": self.built and asdict(self.built),
            "protocol": self.protocol,
            "concurrency": self.concurrency,
            "problem": self.problem,
            "images": len(self.latencies),
            "failures": self.errors.total(),
            "errors": dict(self.errors),
            "objects": self.objects,
            "seconds": self.seconds,
            "images_per_second": self.rate,
            "rounds": self.rates,
            "latency_ms": self.latency_ms,
            "mean_batch": self.mean_batch,
            "step_ms": {
                step: {"queue": t.mean_ms(t.queue), "work": t.mean_ms(t.total - t.queue)}
                for step, t in self.steps.items()
            },
            "peak_memory_mib": self.peak_memory_mib,
            "gpu_memory_mib": self.gpu_memory_mib,
            "agreement": self.agreement,
            "differs": self.differs,
            "samples_ms": [round(seconds * 1e3, 3) for seconds in self.latencies],
        }
