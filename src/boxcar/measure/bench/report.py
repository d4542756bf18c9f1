"""A benchmark's cells, and what follows from them."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from boxcar.core.agreement import agreement
from boxcar.core.candidates import Candidates
from boxcar.core.errors import flag
from boxcar.measure.bench.cell import Cell

FORMAT_VERSION = 1
_MIN_AGREEMENT, _MIN_AGREEMENT_IN_FP16 = 0.99, 0.97
_MAX_COMPARED_IMAGES = 64


@dataclass
class Report:
    """A benchmark's cells, with the machine and the settings that they were measured with."""

    model: str | None
    url: str | None
    fixed: Mapping[str, Any]
    """The flags that every server shares."""
    images: int
    max_p95_ms: float | None
    machine: dict[str, Any]
    started: str
    cells: list[Cell] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    finished: bool = False

    @property
    def measured(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.latencies]

    def compare_detections(self) -> None:
        """Compares each cell's detections with those of the most typical cell in full precision."""
        cells = [cell for cell in self.measured if not cell.is_reduced] or self.measured
        # One cell for each server is enough to vote, and keeps this quick in a large matrix.
        voters = list({cell.setting: cell for cell in cells}.values())[:5]
        if not voters:
            return
        typical = max(voters, key=lambda cell: sum(_agreement(cell, v) or 0 for v in voters))
        for cell in self.measured:
            cell.agreement = _agreement(cell, typical)
            is_fp16 = any(c.built and c.built.precision == "fp16" for c in (cell, typical))
            enough = _MIN_AGREEMENT_IN_FP16 if is_fp16 else _MIN_AGREEMENT
            cell.differs = cell.agreement is not None and cell.agreement < enough

    def best(self) -> Cell | None:
        """The fastest cell that works, meets the latency budget, and gives the right boxes."""
        fit = [
            cell
            for cell in self.measured
            if not cell.problem
            and (cell.is_reduced or not cell.differs)
            and (self.max_p95_ms is None or (cell.latency_ms["p95"] or 0) <= self.max_p95_ms)
        ]
        return max(fit, key=lambda cell: cell.rate, default=None)

    def serve_line(self, cell: Cell) -> str | None:
        """The `boxcar serve` command with the cell's settings. None for a running server's cell."""
        if cell.built is None:
            return None
        settings = {**self.fixed, **cell.built.build_settings()}
        if not cell.is_reduced:
            settings.pop("calibration", None)
        return shlex.join(["boxcar", "serve", *filter(None, [self.model]), *_as_flags(settings)])

    def conclusion(self) -> list[str]:
        """Sentences on the best cell. `serve_line` gives its command."""
        best = self.best()
        if best is None:
            within = f" with a p95 of at most {self.max_p95_ms:g} ms" if self.max_p95_ms else ""
            return [f"No cell ran well{within}."]
        p95 = best.latency_ms["p95"]
        lines = [f"Best: {best}. {best.rate:.1f} images a second, p95 {p95:.1f} ms."]
        if best.differs:
            lines.append(f"Its detections agree {best.agreement:.1%} with full precision's.")
        return lines

    def to_dict(self) -> dict[str, Any]:
        best = self.best()
        plain = {key: value for key, value in vars(self).items() if key != "cells"}
        return {
            "format_version": FORMAT_VERSION,
            **plain,
            "best": best and next(i for i, cell in enumerate(self.cells) if cell is best),
            "serve": best and self.serve_line(best),
            "cells": [cell.to_dict() for cell in self.cells],
        }


def _agreement(cell: Cell, other: Cell) -> float | None:
    shared = sorted(cell.found.keys() & other.found.keys())[:_MAX_COMPARED_IMAGES]
    return agreement((Candidates(cell.found[at]), Candidates(other.found[at])) for at in shared)


def _as_flags(settings: Mapping[str, Any]) -> list[str]:
    words = []
    for key, value in settings.items():
        if value is True:
            words.append(flag(key))
        elif value is not False:
            words += [flag(key), str(value)]
    return words
