"""The check of an engine: its detections on real photos, against the ONNX graph's on the CPU."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from boxcar.core.agreement import agreement
from boxcar.core.arrays import Array, Pixels
from boxcar.core.candidates import Candidates
from boxcar.core.errors import ServerError
from boxcar.core.geometry import Resize
from boxcar.core.manifest import Manifest, Precision
from boxcar.families.photos.built_in import fitted, pictures_for
from boxcar.graph.model_file import read_built
from boxcar.graph.session import Session
from boxcar.vision.tasks.registry import TASKS

log = logging.getLogger(__name__)

# Trained models agree 0.98 or more in FP16, and 0.88 or less with their channels swapped.
_MIN_AGREEMENT = 0.93
_MIN_AGREEMENT_IN_A_BATCH = 0.9
# INT8 gets a lower limit, because one value rounded the other way changes every later layer.
_MIN_AGREEMENT_IN_INT8 = 0.6
# The confidence is lowered until this many candidates are compared. Low scores show a fault best,
# and a model that was trained on other objects has no high ones in these photos.
_MIN_ROWS = 200

Run = Callable[[Array], Iterable[Candidates]]
"""Runs a batch of pixels, and returns each image's candidates."""


class Reference:
    """The expected candidates for the built-in photos, which an engine must reproduce.

    They are computed once, on the CPU. The server then calls `judge` for each engine that it tries,
    and `boxcar doctor` for each backend. `confidence` is the lowest score that is compared.
    """

    def __init__(self, manifest: Manifest, answer: Callable[[Pixels], Candidates]) -> None:
        """`answer` gives the right candidates for one image."""
        self._max_batch = manifest.batching.max_batch
        self._shapes = TASKS[manifest.task].likeness
        self._photos = photos(manifest.resize)
        self._expected = [answer(photo) for photo in self._photos]
        scores = np.concatenate([each.rows[:, 4] for each in self._expected])
        best = -np.sort(-scores)[:_MIN_ROWS]
        self.confidence = float(best.min(initial=manifest.defaults.confidence))

    @classmethod
    def of_graph(cls, graph: Path, manifest: Manifest) -> Reference:
        session = Session(read_built(graph))
        return cls(manifest, lambda photo: session.candidates(photo[None])[0])

    def judge(self, run: Run, precision: Precision) -> float | None:
        """Returns how well `run` agrees with the reference, or None if neither finds anything.

        Raises `ServerError` if it agrees too little. The message has no capital and no full
        stop, as callers put it inside their own sentence.
        """
        min_alone, min_in_a_batch = _MIN_AGREEMENT, _MIN_AGREEMENT_IN_A_BATCH
        if precision == "int8":
            min_alone = min_in_a_batch = _MIN_AGREEMENT_IN_INT8
        alone = [self._run(run, [photo])[0] for photo in self._photos]
        agreed = agreement(zip(alone, self._expected, strict=True), self.confidence, self._shapes)
        if agreed is None:
            log.warning(
                "It finds nothing in the check's photos, so the check shows only that it runs."
            )
        elif agreed < min_alone:
            raise ServerError(
                f"its detections agree {agreed:.1%} with the ONNX graph's, not {min_alone:.0%}"
            )

        sources = np.arange(self._max_batch) % len(self._photos)
        batch = self._run(run, [self._photos[source] for source in sources])
        for row, (found, source) in enumerate(zip(batch, sources, strict=True), 1):
            same = agreement([(found, alone[source])], self.confidence, self._shapes)
            if same is not None and same < min_in_a_batch:
                raise ServerError(
                    f"row {row} of a batch of {len(batch)} agrees {same:.1%} with that photo alone"
                )
        return agreed

    def _run(self, run: Run, batch: Sequence[Pixels]) -> list[Candidates]:
        found = list(run(np.stack(batch)))
        if len(found) != len(batch):
            raise ServerError(f"it gives {len(found)} answers for a batch of {len(batch)}")
        rows = np.concatenate([each.rows for each in found])
        counted = ~(rows[:, 4] < self.confidence)  # a score that is NaN counts too
        planes = [each.prototypes.planes for each in found if each.prototypes]
        if not all(np.isfinite(values).all() for values in (rows[counted], *planes)):
            raise ServerError("its answers hold NaN or infinity, as after an overflow")
        return found


def photos(resize: Resize) -> list[Pixels]:
    """The built-in photos and their mirror images, all of one size so that they share a batch."""
    resize = replace(resize, rectangular=False)
    upright = [fitted(photo, resize) for photo in pictures_for(resize)]
    return upright + [np.ascontiguousarray(pixels[:, ::-1]) for pixels in upright]
