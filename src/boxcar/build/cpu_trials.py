"""Fitting a verified graph to each CPU runtime, and timing them against each other."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir

from boxcar.backends.backend import Backend, CpuBackend
from boxcar.backends.registry import REFERENCE
from boxcar.build.tuning import is_heavy
from boxcar.compiler.passes.every_candidate import EveryCandidate
from boxcar.compiler.passes.lazy_boxes import LazyBoxes
from boxcar.compiler.passes.optional_masks import OptionalMasks
from boxcar.compiler.pipeline import FEWER_COPIES, edited
from boxcar.compiler.rewrite import Rewritten
from boxcar.compiler.verify import FP16, Tolerance, agrees, canvas, tolerance_for
from boxcar.core.agreement import agreement
from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates
from boxcar.core.cores import CORES_PER_IMAGE, usable_cores
from boxcar.core.errors import ModelError, one_line
from boxcar.graph.model_file import serialised
from boxcar.steps.runtimes.runtime import Runtime

log = logging.getLogger(__name__)

K = TypeVar("K")

_MAX_TIMING_SECONDS, _MAX_ROUNDS = 1.5, 16
_CLEAR_LEAD, _MIN_ROUNDS = 1.1, 3  # timing ends early once one runtime is this much faster
_MIN_LAZY_CONFIDENCE = 0.05  # under this, so many anchors pass that the dense branch is faster
_LAZY_TRIAL_ROWS = 30
_BF16_NOISE = 0.02  # how far agreement varies between two orders of the same sums
# OpenVINO must be this much faster. It starts slower, holds more memory and is slow on rare shapes.
_MIN_SPEED_UP = 1.05


class CpuGraph(NamedTuple):
    """A graph, loaded in one backend's runtime."""

    backend: CpuBackend
    model: ir.Model
    runtime: Runtime


def lazy_boxes_for(verified: Rewritten, confidence: float) -> LazyBoxes | None:
    if verified.shortcuts and verified.anchor_scores and confidence >= _MIN_LAZY_CONFIDENCE:
        return LazyBoxes(verified.anchor_scores, verified.prototypes)
    return None


class CpuTrials:
    """Finds the fastest form of a verified graph that still gives its answers on this CPU.

    For each backend it tries the most edited graph first, and falls back to plainer ones. It keeps
    the reference runtime's answers, and each backend's chosen FP32 graph. A build calls `fastest`
    first, and then `reduced` if it is for INT8 or BF16.
    """

    def __init__(self, verified: Rewritten, confidence: float) -> None:
        self._verified, self._confidence = verified, confidence
        self._threads = min(usable_cores(), CORES_PER_IMAGE) if is_heavy(verified) else 1
        self._reference = self.loaded(REFERENCE, verified.model)
        self._expected: dict[bytes, Candidates] = {}
        self._edited: dict[str, ir.Model] = {}

    def fastest(self, backends: Sequence[Backend]) -> CpuGraph:
        """The fastest of the CPU's backends among these that give the verified graph's answers."""
        graphs = {}
        for backend in (each for each in backends if isinstance(each, CpuBackend)):
            try:
                graphs[backend.name] = self._fitted(backend)
                self._edited[backend.name] = graphs[backend.name].model
            except ModelError as error:
                if REFERENCE not in backends:
                    raise ModelError(f"{error} Use --backend {REFERENCE.name}.") from error
                log.info("Using %s: %s", REFERENCE.name, error)
        if len(graphs) == 1:
            return next(iter(graphs.values()))
        times = self.best_times({name: graph.runtime for name, graph in sorted(graphs.items())})
        winner = min(
            times,
            key=lambda name: times[name] * (1 if name == REFERENCE.name else _MIN_SPEED_UP),
        )
        measured = ", ".join(f"{name} {took * 1e3:.1f} ms" for name, took in times.items())
        log.info("In FP32, %s is the better on this CPU (%s).", winner, measured)
        return graphs[winner]

    def loaded(self, backend: CpuBackend, model: ir.Model, precision: str = "fp32") -> CpuGraph:
        try:
            runtime = backend.runtime(serialised(model), self._threads, precision=precision)
        except Exception as error:  # the runtimes' errors share no narrower base
            reason = one_line(error)
            raise ModelError(f"{backend.name} cannot load the graph ({reason}).") from error
        return CpuGraph(backend, model, runtime)

    def reduced(self, backend: CpuBackend, model: ir.Model, precision: str) -> CpuGraph:
        """Loads an INT8 or BF16 graph, with those of the edits that cost it no accuracy."""
        dense = self.loaded(backend, self._with_every_candidate(model), precision)
        if precision == "bf16":
            return self._edited_in_bf16(dense)
        lazy = lazy_boxes_for(self._verified, self._confidence)
        if lazy and (faster := edited(dense.model, [lazy])):
            pictures = [picture[None] for picture in self._verified.pictures]
            with suppress(ModelError):
                trial = self.loaded(backend, faster, precision)
                return self._checked(trial, pictures, dense.runtime.candidates, FP16)
        return dense

    def with_optional_masks(self, graph: CpuGraph, precision: str = "fp32") -> ir.Model:
        """The graph with `OptionalMasks`, if it has masks and gives the same answers that way."""
        if not self._verified.prototypes:
            return graph.model
        pictures = [picture[None] for picture in self._verified.pictures]
        with suppress(Exception):  # the runtimes' errors share no narrower base
            model = edited(graph.model, [OptionalMasks()]) or graph.model
            run = self.loaded(graph.backend, model, precision).runtime.candidates
            tolerance = tolerance_for(model) if precision == "fp32" else FP16
            expected = graph.runtime.candidates
            if all(agrees(run(each), expected(each), tolerance) for each in pictures):
                return model
        log.info("Its prototypes are computed even for requests that leave masks out.")
        return graph.model

    def best_times(self, runtimes: Mapping[K, Runtime]) -> dict[K, float]:
        """Each runtime's best time for an image, in seconds. A busy machine only ever adds time."""
        # Two shapes, because real traffic changes shape, and that costs the runtimes differently.
        pictures = [canvas(self._verified.resize, size)[None] for size in ((640, 480), (480, 640))]
        if not is_heavy(self._verified):
            for runtime in runtimes.values():
                for pixels in pictures:
                    runtime.specialise(pixels.shape)
        best = dict.fromkeys(runtimes, math.inf)
        deadline = time.monotonic() + _MAX_TIMING_SECONDS
        for rounds in range(1, _MAX_ROUNDS + 1):
            for key, run in runtimes.items():
                started = time.perf_counter()
                for pixels in pictures:
                    run(pixels, 1)
                best[key] = min(best[key], (time.perf_counter() - started) / len(pictures))
            is_clear = max(best.values()) > _CLEAR_LEAD * min(best.values())
            if time.monotonic() > deadline or (is_clear and rounds >= _MIN_ROUNDS):
                break
        return best

    def _edited_in_bf16(self, plain: CpuGraph) -> CpuGraph:
        """The backend's FP32 graph, if in BF16 it is as near to float as the plain one."""
        photos = [picture[None] for picture in self._verified.pictures[:2]]
        # A model of other objects finds little in these, so its best few rows count.
        scores = np.concatenate([self._expected_for(each).rows[:, 4] for each in photos])
        least = float(np.sort(scores)[-_LAZY_TRIAL_ROWS:].min(initial=self._confidence))
        floor, shapes = least / 2, self._verified.task.likeness

        def agreed(graph: CpuGraph) -> float:
            pairs = ((graph.runtime.candidates(p, floor), self._expected_for(p)) for p in photos)
            return agreement(pairs, least, shapes) or 0

        with suppress(ModelError, RuntimeError):
            model = self._edited.get(plain.backend.name, plain.model)
            faster = self.loaded(plain.backend, model, "bf16")
            if agreed(faster) > max(0, agreed(plain) - _BF16_NOISE):
                return faster
        return plain

    def _fitted(self, backend: CpuBackend) -> CpuGraph:
        """The fastest form of the graph on which this backend gives the right answers."""
        pictures = [picture[None] for picture in self._verified.pictures]
        truth = self._expected_for, tolerance_for(self._verified.model)
        for model in map(self._with_every_candidate, self._edits(backend)):
            with suppress(ModelError):
                # ONNX Runtime runs another backend's graph for images of a rare shape.
                if backend is not REFERENCE:
                    self._checked(self.loaded(REFERENCE, model), pictures[:1], *truth)
                return self._checked(self.loaded(backend, model), pictures, *truth)
        plain = self.loaded(backend, self._with_every_candidate(self._verified.model))
        return self._checked(plain, pictures[:2], *truth)

    def _with_every_candidate(self, model: ir.Model) -> ir.Model:
        best_scores = self._verified.best_scores
        if not best_scores:
            return model
        return edited(model, [EveryCandidate(best_scores)]) or model

    def _edits(self, backend: CpuBackend) -> Iterator[ir.Model]:
        """Faster forms of the graph, the most edited first."""
        verified = self._verified
        if not verified.shortcuts:
            return
        fewer_copies = edited(verified.model, FEWER_COPIES)
        if fewer_copies is None and not verified.folded_input:
            return
        dense = fewer_copies or verified.model
        dense = edited(dense, backend.passes(verified.folded_input)) or dense
        lazy = lazy_boxes_for(verified, self._confidence)
        if lazy and (model := edited(dense, [lazy])):
            yield model
        yield dense

    def _expected_for(self, pixels: Array) -> Candidates:
        if (key := pixels.tobytes()) not in self._expected:
            self._expected[key] = self._reference.runtime.candidates(pixels)
        return self._expected[key]

    def _checked(
        self,
        graph: CpuGraph,
        pictures: list[Array],
        expected_for: Callable[[Array], Candidates],
        tolerance: Tolerance,
    ) -> CpuGraph:
        """Returns the graph if it gives the expected answers, and raises `ModelError` if not."""
        if len(pictures) > 1:
            graph.runtime.specialise(pictures[0].shape)  # so that both of its forms are tried
        for pixels in pictures:
            expected = expected_for(pixels)
            scores = expected.rows[:, 4]
            trials = [(0.0, len(scores))]
            if len(graph.model.graph.inputs) > 1:
                rows = min(_LAZY_TRIAL_ROWS, int((scores >= 0).sum()))
                trials.append((float(scores[rows - 1]) * (1 - tolerance.score), rows))
            for floor, rows in trials:
                try:
                    found = graph.runtime.candidates(pixels, floor)
                except Exception as error:
                    reason = one_line(error)
                    raise ModelError(
                        f"{graph.backend.name} cannot run the graph ({reason})."
                    ) from error
                if not agrees(replace(found, rows=found.rows[:rows]), expected, tolerance):
                    raise ModelError(f"{graph.backend.name} does not give the graph's own answers.")
        return graph
