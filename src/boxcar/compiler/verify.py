"""Showing that a rewritten graph equals the export, and that a batch equals its images alone."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, product

import numpy as np
import onnx_ir as ir

from boxcar.compiler.rewrite import Rewritten, rewrite
from boxcar.core.arrays import Array, Pixels
from boxcar.core.candidates import Candidates, Prototypes
from boxcar.core.contract import BOX_COLUMNS
from boxcar.core.errors import ModelError
from boxcar.core.geometry import Resize
from boxcar.families.analysis import Analysis
from boxcar.families.export import SELECTING_OPERATORS
from boxcar.families.photos.built_in import built_in_photos, stretched
from boxcar.families.trial_picture import trial_picture
from boxcar.graph.session import RunError, Session

_PHOTO, _PORTRAIT, _SLIVER = (640, 480), (480, 640), (2000, 1)


@dataclass(frozen=True)
class Tolerance:
    """How far two sets of candidates may differ, and still count as the same."""

    score: float
    """How far scores may differ, as a share of the best score."""
    pixels: float
    share: float
    """The share of rows that must match. Scores that nearly tie may change places, or class."""


FP32 = Tolerance(score=2e-3, pixels=0.25, share=0.95)
FP16 = Tolerance(score=5e-2, pixels=3.0, share=0.8)


def tolerance_for(model: ir.Model) -> Tolerance:
    half = any(
        weights.dtype == ir.DataType.FLOAT16 for weights in model.graph.initializers.values()
    )
    return FP16 if half else FP32


def agrees(found: Candidates, expected: Candidates, tolerance: Tolerance) -> bool:
    """Whether `found` has the best rows of `expected`, best first, and the same prototypes."""
    same_prototypes = _same_prototypes(found.prototypes, expected.prototypes, tolerance)
    return same_prototypes and _same_rows(found.rows, expected.rows, tolerance)


def _same_rows(candidates: Array, expected: Array, tolerance: Tolerance) -> bool:
    expected = expected[expected[:, 4] >= 0]
    expected = expected[np.argsort(-expected[:, 4], kind="stable")][: 4 * len(candidates)]
    found = candidates[candidates[:, 4] >= 0]
    if len(found) != min(len(candidates), len(expected)):
        return False
    if not len(found):
        return True
    slack = tolerance.score * expected[0, 4] + 1e-6
    if not (np.abs(found[:, 4] - expected[: len(found), 4]) <= slack).all():
        return False
    # Rows that tie with the last one could as well have been left out.
    clear = found[: max(1, int((found[:, 4] > found[-1, 4] + slack).sum()))][:300]
    rows, others = np.nonzero(np.abs(clear[:, :1] - expected[:, 0]) <= tolerance.pixels)
    limits = np.array([*[tolerance.pixels] * 4, slack, 0])
    near = np.abs(clear[rows, :BOX_COLUMNS] - expected[others, :BOX_COLUMNS]) <= limits
    rows, others = rows[near.all(axis=1)], others[near.all(axis=1)]
    # The task's own columns are pixels, angles or weights, so the larger get more room.
    own, theirs = clear[rows, BOX_COLUMNS:], expected[others, BOX_COLUMNS:]
    alike = np.isclose(own, theirs, tolerance.pixels / 250, tolerance.pixels / 10).all(axis=1)
    matched = np.isin(np.arange(len(clear)), rows[alike])
    return bool(matched.mean() >= tolerance.share)


def _same_prototypes(
    found: Prototypes | None, expected: Prototypes | None, tolerance: Tolerance
) -> bool:
    if found is None or expected is None:
        return found is expected
    if (found.planes.shape, *found[1:]) != (expected.planes.shape, *expected[1:]):
        return False
    error = np.linalg.norm(found.planes - expected.planes)
    return bool(error <= tolerance.score * np.linalg.norm(expected.planes))


def verified_rewrite(analysis: Analysis) -> Rewritten:
    """The first rewrite that gives the export's answers. Those that batch are tried first."""
    verifier = _Verifier(analysis)
    resize = analysis.resize
    if resize.rectangular and not verifier.takes_rectangles():
        resize = replace(resize, rectangular=False)
    fixed_batch = analysis.inputs.fixed_batch
    attempts = product((True, False), (bool(fixed_batch), not fixed_batch))
    for shortcuts, free_batch in attempts if analysis.inputs.has_batch_axis else ():
        rewritten = rewrite(analysis, resize, True, free_batch, shortcuts)
        with suppress(RunError):
            session = Session(rewritten.model)
            if verifier.equal_in_batch(session, resize) and verifier.equal_alone(session, resize):
                return replace(rewritten, pictures=verifier.pictures(resize))

    if (fixed_batch or 1) > 1:
        raise ModelError(
            f"its batch is fixed at {fixed_batch}, in a way that cannot be undone. "
            "Export it with a batch of 1, or a dynamic one."
        )
    rewritten = rewrite(analysis, resize, batches=False)
    if not verifier.equal_alone(Session(rewritten.model), resize):
        raise ModelError(
            f"rewritten as {analysis.family.name}, it does not give the export's own answers. "
            f"{_likely_cause(analysis)}"
        )
    return replace(rewritten, pictures=verifier.pictures(resize))


def _likely_cause(analysis: Analysis) -> str:
    overrides, picture = analysis.family.export.overrides, canvas(analysis.resize)
    first, second = (export_answer(analysis, picture).rows for _ in range(2))
    if not np.array_equal(first, second, equal_nan=True):
        return "Its answers differ from run to run. Export it in evaluation mode, without Dropout."
    if overrides.contract:
        return "The contract is at fault: check its axes, columns and activations."
    if overrides.family:
        return f"It may not be a {analysis.family.name}. `boxcar inspect MODEL` says what it is."
    return "Please report it, with the names and shapes of its outputs."


def canvas(
    resize: Resize, image_size: tuple[int, int] = _PHOTO, photo: Pixels | None = None
) -> Pixels:
    """A photo, at the size that an image of `image_size` reaches the detector in."""
    placed = resize.place(*image_size)
    photo = built_in_photos()[0] if photo is None else photo
    return stretched(photo, placed.canvas_width, placed.canvas_height)


def _synthetic(resize: Resize, image_size: tuple[int, int], seed: int) -> Pixels:
    """A synthetic picture.

    Its harsh colours can drive scores to 1, where an edit may reorder ties.
    """
    placed = resize.place(*image_size)
    return trial_picture(placed.canvas_width, placed.canvas_height, seed)


def export_answer(analysis: Analysis, picture: Pixels) -> Candidates:
    """The untouched export's candidates for a picture, fed and decoded in numpy."""
    outputs = analysis.session.run(analysis.inputs.feed(picture, analysis.recipe))
    height, width = picture.shape[:2]
    return analysis.family.candidates(outputs, width, height)


class _Verifier:
    """Chooses test pictures, keeps the export's answers, and compares rewrites with them."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._tolerance = tolerance_for(analysis.model)
        self._answers: dict[bytes, Candidates] = {}

    def takes_rectangles(self) -> bool:
        """Whether it runs at other shapes.

        Some exports declare dynamic sides, but fix their grids.
        """
        try:
            for picture in self.pictures(self._analysis.resize):
                self._expected(picture)
        except (RunError, ValueError):
            return False
        return True

    def pictures(self, resize: Resize) -> list[Pixels]:
        """A picture of each shape, and a blank one if the number of rows depends on the picture."""
        first, second, *_ = [*self._distinct_pictures(resize), canvas(resize), canvas(resize)]
        sizes = (_PHOTO, _PORTRAIT, _SLIVER) if resize.rectangular else (_PHOTO,)
        if self._analysis.family.nms:
            pictures = [first, *(_synthetic(resize, size, 1) for size in sizes)]
        else:
            pictures = [first, *(canvas(resize, size, second) for size in sizes[1:])]
        if self._analysis.family.export.operators & SELECTING_OPERATORS:
            with suppress(RunError):
                self._expected(empty := np.full_like(first, resize.padding))
                pictures.append(empty)
        return pictures

    def equal_alone(self, session: Session, resize: Resize) -> bool:
        return all(self._equal(session, [picture]) for picture in self.pictures(resize))

    def equal_in_batch(self, session: Session, resize: Resize) -> bool:
        match self._distinct_pictures(resize):
            case [first, second]:
                last = _synthetic(resize, _PHOTO, 2) if self._analysis.family.nms else first
                return self._equal(session, [first, second, last])
        return False

    def _distinct_pictures(self, resize: Resize) -> list[Pixels]:
        """Up to two pictures with different answers. Empty answers would agree with anything."""
        synthetic = (_synthetic(resize, _PHOTO, seed) for seed in (1, 2))
        distinct: list[Pixels] = []
        for photo in chain(self._analysis.photos, synthetic):
            with suppress(RunError):
                picture = canvas(resize, photo=photo)
                rows = self._expected(picture).rows
                is_new = not any(np.array_equal(rows, self._expected(p).rows) for p in distinct)
                if len(rows) and is_new:
                    distinct.append(picture)
            if len(distinct) == 2:
                break
        return distinct

    def _equal(self, session: Session, pictures: list[Pixels]) -> bool:
        batch = session.candidates(np.stack(pictures))
        return len(batch) == len(pictures) and all(
            agrees(candidates, self._expected(picture), self._tolerance)
            for candidates, picture in zip(batch, pictures, strict=True)
        )

    def _expected(self, picture: Pixels) -> Candidates:
        key = picture.tobytes()
        if key not in self._answers:
            self._answers[key] = export_answer(self._analysis, picture)
        return self._answers[key]
