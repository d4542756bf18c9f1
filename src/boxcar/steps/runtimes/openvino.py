"""OpenVINO on the CPU."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from boxcar.core.arrays import Array, Outputs
from boxcar.core.contract import CANDIDATES, PIXELS, PROTOTYPES
from boxcar.core.cpu_features import int8_sums_overflow
from boxcar.steps.runtimes.onnxruntime import OnnxRuntime
from boxcar.steps.runtimes.runtime import Run, Runtime, Shape, feed

_MAX_SHAPE_BYTES = 200e6  # a compiled shape holds its own weights and buffers
_MIN_SHAPES = 2
_MIN_USES, _HALF_LIFE = 4, 128
# A process's first inference fills C++ statics and lets go of the GIL meanwhile. A second thread
# would wait for those statics with the GIL held, and both would hang.
_FIRST_RUN, _HAS_RUN = threading.Lock(), threading.Event()


def import_openvino() -> Any:
    # These report usage and write an id into ~/intel, as soon as OpenVINO or NNCF imports them.
    # Both libraries work without them.
    missing: Any = None
    for module in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules.setdefault(module, missing)
    import openvino

    return openvino


class OpenVino(Runtime):
    """A graph in OpenVINO, compiled for each of its common input shapes.

    A fixed shape is up to a quarter faster. It counts the shapes that it is called with, and
    compiles one that has become common in a background thread, in place of the rarest. Other shapes
    go to a general model, which is a fallback runtime or is compiled for any shape.
    """

    def __init__(
        self,
        graph: Path | bytes,
        threads: int,
        precision: str = "fp32",
        callers: int = 1,
        shapes: int = _MIN_SHAPES,
        fallback: Callable[[], Runtime] | None = None,
    ) -> None:
        """It keeps up to `shapes` compiled. The others go to the `fallback`, if there is one."""
        self._settings: dict[str, Any] = {
            # Left alone, OpenVINO drops to BF16 on CPUs that have it, and boxes move.
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
            "INFERENCE_NUM_THREADS": threads * callers,
            "NUM_STREAMS": callers,
            "ENABLE_CPU_PINNING": False,
        }
        self._core = import_openvino().Core()
        if isinstance(graph, bytes):
            self._model, size = self._core.read_model(graph, b""), len(graph)
        else:
            self._model, size = self._core.read_model(str(graph)), graph.stat().st_size
        if int8_sums_overflow() and _may_have_8_bit_weights(self._model.get_ops()):
            self._settings["LP_TRANSFORMS_MODE"] = False  # its quantised layers then run in float
        sides = list(self._model.input(PIXELS).get_partial_shape())[1:]
        rectangular = any(side.is_dynamic for side in sides)
        self._max_shapes = min(shapes, int(_MAX_SHAPE_BYTES // size)) if rectangular else 0
        self._any_shape = [1, *sides]
        self._general: Run | None = fallback() if fallback and self._max_shapes else None
        self._making_general = threading.Lock()
        self._special: dict[Shape, _Compiled] = {}
        """The models that are compiled for one shape each."""
        self._seen: Counter[Shape] = Counter()
        self._counting, self._compiling = threading.Lock(), threading.Lock()

    @classmethod
    def serving(
        cls,
        graph: Path,
        threads: int,
        precision: str,
        callers: int,
        expected: Sequence[Shape],
        slower: Runtime | None = None,
    ) -> Runtime:
        # OpenVINO's own general form makes kernels for each new shape, at ten images' cost.
        fallback: Callable[[], Runtime] | None = (lambda: slower) if slower else None
        if precision == "fp32" and find_spec("onnxruntime"):
            fallback = partial(OnnxRuntime, graph, threads)
        shapes = max(_MIN_SHAPES, len(expected))
        runtime = cls(graph, threads, precision, callers, shapes, fallback)
        runtime._prepare(expected)
        if not runtime._max_shapes:
            runtime.for_any_shape()
        return runtime

    def __call__(self, pixels: Array, floor: float = 0, mask_floor: float = 0) -> Outputs:
        if self._max_shapes:
            self._count(pixels.shape)
        return (self._special.get(pixels.shape) or self.for_any_shape())(pixels, floor, mask_floor)

    def specialise(self, shape: Shape) -> None:
        if self._max_shapes and shape not in self._special:
            special = self._special | {shape: self._compiled(list(shape))}
            if len(special) > self._max_shapes:
                del special[min(self._special, key=self._seen.__getitem__)]
            self._special = special

    def for_any_shape(self) -> Run:
        """The general model. It is compiled on first use, as it needs the most memory."""
        with self._making_general:
            self._general = self._general or self._compiled(self._any_shape)
            return self._general

    def _prepare(self, shapes: Sequence[Shape]) -> None:
        """Compiles the expected shapes before serving, as each takes as long as ten images."""
        streams = self._settings["NUM_STREAMS"]
        # On a failure, the general model runs them.
        with suppress(RuntimeError), ThreadPoolExecutor(streams) as pool:
            shapes = shapes if self._max_shapes >= len(shapes) else ()
            self._special = dict(
                zip(shapes, pool.map(self._compiled, map(list, shapes)), strict=True)
            )
            for shape in shapes:
                # Each stream's first run lays out its weights and buffers.
                run = partial(self._special[shape], floor=1, mask_floor=1)
                list(pool.map(run, [np.zeros(shape, np.uint8)] * streams))

    def _count(self, shape: Shape) -> None:
        with self._counting:
            self._seen[shape] += 1
            if self._seen.total() >= 2 * _HALF_LIFE:
                self._seen = Counter({key: n // 2 for key, n in self._seen.items() if n > 1})
            if shape in self._special:
                return
            # The margin keeps two shapes that are about as common from evicting each other.
            full = len(self._special) >= self._max_shapes
            rarest = min(self._seen[other] for other in self._special) if full else 0
            needed = 2 * (rarest + _MIN_USES) if full else _MIN_USES
            worth_it = self._seen[shape] >= needed
        if worth_it and self._compiling.acquire(blocking=False):
            threading.Thread(target=self._specialise_in_background, args=(shape,)).start()

    def _specialise_in_background(self, shape: Shape) -> None:
        # A failure keeps the lock, so that the general model goes on alone.
        with suppress(RuntimeError):
            self.specialise(shape)
            self._compiling.release()

    def _compiled(self, shape: list[Any]) -> _Compiled:
        model = self._model.clone()
        model.reshape({PIXELS: import_openvino().PartialShape(list(map(_dimension, shape)))})
        compiled = _Compiled(self._core.compile_model(model, "CPU", self._settings))
        del model
        _return_free_memory()
        return compiled


class _Compiled:
    """One compiled model, with a pool of infer requests so that threads can share it."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._inputs = {name for each in model.inputs for name in each.get_names()}
        # OpenVINO gives a tensor the names of those that were fused into it, too.
        self._outputs = (CANDIDATES, PROTOTYPES)[: len(model.outputs)]
        self._idle: list[Any] = []

    def __call__(self, pixels: Array, floor: float, mask_floor: float) -> Outputs:
        inputs = feed(self._inputs, pixels, floor, mask_floor)
        if not _HAS_RUN.is_set():
            with _FIRST_RUN:
                if not _HAS_RUN.is_set():
                    found = self._infer(inputs)
                    _HAS_RUN.set()
                    return found
        return self._infer(inputs)

    def _infer(self, inputs: dict[str, Array]) -> Outputs:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._model.create_infer_request()
        try:
            values = request.infer(inputs, share_inputs=True).values()
            return dict(zip(self._outputs, values, strict=True))
        finally:
            self._idle.append(request)


def _may_have_8_bit_weights(operators: Sequence[Any]) -> bool:
    """Whether a graph is quantised, and not plainly to 7 bits. Depthwise layers cannot overflow."""
    if all(each.get_type_name() != "FakeQuantize" for each in operators):
        return False
    kernels = [
        each.data
        for each in operators
        if each.get_type_name() == "Constant"
        and each.get_element_type().get_type_name() in ("i8", "u8")
        and len(each.shape) > 1
        and each.shape[1] > 1
    ]
    return not kernels or any(each.min() < -64 or each.max() > 64 for each in kernels)


def _return_free_memory() -> None:
    """Gives back the tens of MiB that compiling leaves free in glibc's heaps."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def _dimension(side: Any) -> Any:
    return import_openvino().Dimension(side) if isinstance(side, int) else side
