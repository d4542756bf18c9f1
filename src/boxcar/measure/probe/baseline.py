"""A run's figures for each round, and the file that keeps them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from boxcar.core.errors import FileError, UsageError
from boxcar.core.files import write_atomically
from boxcar.core.text_file import read_text
from boxcar.measure.machine import describe_machine
from boxcar.measure.probe.conditions import CONNECTIONS, PROTOCOLS, Condition
from boxcar.measure.probe.layers import BLANK_MODEL, ECHO, JPEG_DECODE, LIVE, MODEL_LAYERS
from boxcar.measure.probe.run import Report

FORMAT_VERSION = 1
QUIET_PERCENTILE = 25  # noise only ever adds time, so the faster samples say most

Rounds = Mapping[str, Sequence[float]]
"""For each layer, its typical milliseconds in each round."""


@dataclass(frozen=True)
class Baseline:
    """A run's figures for each layer and round, which `--check` compares with a later run's."""

    condition: Condition
    rounds: Rounds
    cpu_rounds: Rounds = field(default_factory=dict)
    """The server's CPU time for a request, and the probe's for the JPEG decode. Empty if unread."""
    machine: Mapping[str, Any] = field(default_factory=describe_machine)

    @classmethod
    def of(cls, report: Report) -> Baseline:
        rounds = {
            series.name: [float(np.percentile(b, QUIET_PERCENTILE)) * 1e3 for b in series.blocks]
            for series in report.layers + report.controls
        }
        cpu_rounds = {}
        if report.has_cpu_times:
            cpu_rounds = {each.name: each.server_cpu_ms for each in report.layers if each.model}
            cpu_rounds |= {each.name: each.client_cpu_ms for each in report.controls}
        return cls(report.condition, rounds, cpu_rounds)

    @property
    def has_model(self) -> bool:
        """Whether the run timed a model besides the blank ones."""
        return any(layer in self.rounds for layer in MODEL_LAYERS)

    def check_scope(self, with_model: bool) -> None:
        """Raises unless this run and the baseline both time a model, or neither does."""
        if with_model and not self.has_model:
            raise UsageError(
                "The baseline has no detector to compare with. Save a new one with --image or "
                "--model."
            )
        if self.has_model and not with_model:
            raise UsageError(
                "The baseline has a detector. Pass the --image or --model that it was saved with."
            )

    def write(self, path: Path) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "machine": self.machine,
            "condition": asdict(self.condition),
            "rounds_ms": _rounded(self.rounds),
            "cpu_rounds_ms": _rounded(self.cpu_rounds),
        }
        write_atomically(path, json.dumps(stored) + "\n")

    @classmethod
    def read(cls, path: Path) -> Baseline:
        text = read_text(path)
        try:
            stored = json.loads(text)
            if stored["format_version"] > FORMAT_VERSION:
                raise FileError(
                    f"{path} is a baseline from a newer boxcar. Upgrade, or save a new one."
                )
            baseline = cls(
                Condition(**stored["condition"]),
                _rounded(stored["rounds_ms"]),
                _rounded(stored.get("cpu_rounds_ms", {})),
                dict(stored.get("machine", {})),
            )
            if baseline._is_valid():
                return baseline
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise FileError(f"{path} is damaged, or not a baseline. Write one with --save-baseline.")

    def _is_valid(self) -> bool:
        table = np.array([*self.rounds.values(), *self.cpu_rounds.values()])
        return bool(
            {ECHO, LIVE, JPEG_DECODE if self.has_model else BLANK_MODEL} <= self.rounds.keys()
            and (not self.cpu_rounds or JPEG_DECODE in self.cpu_rounds)
            and table.size
            and (np.isfinite(table) & (table > 0)).all()
            and self.condition.protocol in PROTOCOLS
            and self.condition.connection in CONNECTIONS
            and isinstance(self.condition.payload, int)
            and self.condition.payload > 0
            and self.condition.gap_ms >= 0
        )


def _rounded(rounds: Rounds) -> Rounds:
    return {name: [round(float(ms), 5) for ms in each] for name, each in rounds.items()}
