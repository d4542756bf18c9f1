"""A proven graph, fitted to each CPU runtime, and the race between them."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

import onnx

from boxcar.core.arrays import Array
from boxcar.core.cores import CORES_PER_IMAGE, usable_cores
from boxcar.core.errors import ModelError
from boxcar.core.manifest import Backend
from boxcar.repository.analysis import Analysis
from boxcar.repository.fewer_copies import save_copies
from boxcar.repository.lazy_boxes import make_boxes_lazy
from boxcar.repository.model_file import serialised
from boxcar.repository.proof import agrees, canvas, tolerance_for, trial_pictures
from boxcar.repository.rewrite import Rewritten, rewrite
from boxcar.repository.surgery import drop_unused, sort_nodes
from boxcar.repository.trial import one_line
from boxcar.repository.tuning import is_heavy
from boxcar.steps.runtimes import OpenVino, Runtime, load_runtime

log = logging.getLogger(__name__)

K = TypeVar("K")

_RACE_SECONDS, _RACE_TURNS = 2.0, 16
_LOWEST_LAZY_CONFIDENCE = 0.05  # under this, so many anchors pass that the dense branch is faster
_LAZY_TRIAL_ROWS = 30


class CpuGraph(NamedTuple):
    backend: Backend
    model: onnx.ModelProto
    runtime: Runtime


class CpuTrials:
    def __init__(self, analysis: Analysis, proven: Rewritten, confidence: float) -> None:
        self._analysis, self._proven, self._confidence = analysis, proven, confidence
        self._threads = min(usable_cores(), CORES_PER_IMAGE) if is_heavy(proven) else 1
        self._reference = self.loaded("onnxruntime", proven.model)
        self._expected: dict[bytes, Array] = {}

    def fastest(self, asked: Backend | None) -> CpuGraph:
        """Of the runtimes that give the proven graph's answers."""
        if asked == "onnxruntime":
            return self._fitted(asked)
        try:
            openvino = self._fitted("openvino")
        except ModelError as error:
            if asked:
                raise ModelError(f"{error} Use --backend onnxruntime.") from error
            log.info("Using onnxruntime: %s", error)
            return self._fitted("onnxruntime")
        if asked:
            return openvino
        graphs = {graph.backend: graph for graph in (self._fitted("onnxruntime"), openvino)}
        times = self.race({backend: graph.runtime for backend, graph in graphs.items()})
        winner = min(times, key=lambda backend: times[backend])
        measured = ", ".join(f"{backend} {took * 1e3:.1f} ms" for backend, took in times.items())
        log.info("In FP32, %s is the faster on this CPU (%s).", winner, measured)
        return graphs[winner]

    def loaded(self, backend: Backend, model: onnx.ModelProto, precision: str = "fp32") -> CpuGraph:
        try:
            runtime = load_runtime(backend, serialised(model), self._threads, precision=precision)
        except Exception as error:  # the runtimes' errors share no narrower base
            raise ModelError(f"{backend} cannot load the graph ({one_line(error)}).") from error
        return CpuGraph(backend, model, runtime)

    def race(self, runtimes: Mapping[K, Runtime]) -> dict[K, float]:
        """Seconds an image, at best: a busy machine only ever adds time."""
        # Two shapes, because real traffic changes shape, and that costs the runtimes differently.
        pictures = [canvas(self._proven.resize, size)[None] for size in ((640, 480), (480, 640))]
        for runtime in runtimes.values():
            if isinstance(runtime, OpenVino) and not is_heavy(self._proven):
                for pixels in pictures:
                    runtime.specialise(pixels.shape)
        best = dict.fromkeys(runtimes, math.inf)
        deadline = time.monotonic() + _RACE_SECONDS
        for _ in range(_RACE_TURNS):
            for key, run in runtimes.items():
                started = time.perf_counter()
                for pixels in pictures:
                    run(pixels, 1)
                best[key] = min(best[key], (time.perf_counter() - started) / len(pictures))
            if time.monotonic() > deadline:
                break
        return best

    def _fitted(self, backend: Backend) -> CpuGraph:
        pictures = [picture[None] for picture in trial_pictures(self._proven.resize)]
        for model in self._edits(backend):
            with suppress(ModelError):
                return self._checked(self.loaded(backend, model), pictures)
        if backend == "onnxruntime":
            return self._reference
        return self._checked(self.loaded(backend, self._proven.model), pictures[:1])

    def _edits(self, backend: Backend) -> Iterator[onnx.ModelProto]:
        """The boldest first."""
        proven = self._proven
        if not proven.shortcuts:
            return
        arguments = (proven.resize, proven.batches, proven.free_reshapes, True, backend)
        edited = rewrite(self._analysis, *arguments)
        dense, scores = edited.model, edited.anchor_scores
        if not (save_copies(dense, self._analysis.model) or edited.folded_input):
            return
        _tidy(dense)
        if scores and self._confidence >= _LOWEST_LAZY_CONFIDENCE:
            lazy = onnx.ModelProto()
            lazy.CopyFrom(dense)
            if make_boxes_lazy(lazy, scores):
                yield _tidy(lazy)
        yield dense

    def _checked(self, graph: CpuGraph, pictures: list[Array]) -> CpuGraph:
        tolerance = tolerance_for(self._proven.model)
        if isinstance(graph.runtime, OpenVino) and len(pictures) > 1:
            graph.runtime.specialise(pictures[0].shape)  # so that both of its forms are tried
        for pixels in pictures:
            if (key := pixels.tobytes()) not in self._expected:
                self._expected[key] = self._reference.runtime(pixels)[0]
            expected = self._expected[key]
            trials = [(0.0, len(expected))]
            if len(graph.model.graph.input) > 1:
                rows = min(_LAZY_TRIAL_ROWS, int((expected[:, 4] >= 0).sum()))
                trials.append((float(expected[rows - 1, 4]) * (1 - tolerance.score), rows))
            for floor, rows in trials:
                try:
                    found = graph.runtime(pixels, floor)[0]
                except Exception as error:
                    reason = one_line(error)
                    raise ModelError(f"{graph.backend} cannot run the graph ({reason}).") from error
                if not agrees(found[:rows], expected, tolerance):
                    raise ModelError(f"{graph.backend} does not give the graph's own answers.")
        return graph


def _tidy(model: onnx.ModelProto) -> onnx.ModelProto:
    sort_nodes(model.graph)
    drop_unused(model.graph)
    return model
