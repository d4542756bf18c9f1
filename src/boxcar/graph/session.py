"""Running a graph at build time, on ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates, candidates_in
from boxcar.core.contract import PIXELS
from boxcar.core.cores import usable_cores
from boxcar.core.errors import ModelError, one_line
from boxcar.graph.model_file import serialised
from boxcar.steps.runtimes.onnxruntime import onnxruntime_session


class RunError(ModelError):
    """The runtime refused the graph, or these inputs."""


class Session:
    """A graph that is loaded in ONNX Runtime on the CPU, for the build's own checks.

    It holds a snapshot, so later edits of the model do not reach it. Every failure of the runtime
    is raised as `RunError`. Serving uses the classes of `steps/runtimes` instead.
    """

    def __init__(self, model: ir.Model) -> None:
        graph = serialised(model)
        try:
            self._session = onnxruntime_session(graph, usable_cores())
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise RunError(f"ONNX Runtime cannot load it: {one_line(error)}") from error

    @classmethod
    def of_tensors(cls, model: ir.Model, names: Iterable[str]) -> Session:
        """A session whose outputs are these of the graph's inner tensors."""
        opened = model.clone()
        values = ir.convenience.create_value_mapping(opened.graph)
        opened.graph.outputs.clear()
        opened.graph.outputs.extend(values[name] for name in dict.fromkeys(names))
        return cls(opened)

    def run(self, feed: Mapping[str, Array], kind: DTypeLike = np.float64) -> dict[str, Array]:
        try:
            values = self._session.run(None, dict(feed))
        except Exception as error:
            raise RunError(f"ONNX Runtime cannot run it: {one_line(error)}") from error
        names = (output.name for output in self._session.get_outputs())
        return {
            name: value.astype(kind, copy=False)
            for name, value in zip(names, values, strict=True)
            if isinstance(value, np.ndarray) and value.dtype.kind in "fiub"
        }

    def candidates(self, pixels: Array) -> list[Candidates]:
        """Each image's candidates, from a graph that boxcar has rewritten."""
        return candidates_in(self.run({PIXELS: pixels}), pixels)
