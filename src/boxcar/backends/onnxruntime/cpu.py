"""ONNX Runtime, in a step on a CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from boxcar.backends.backend import CpuBackend

if TYPE_CHECKING:
    from boxcar.compiler.passes.base import Pass


class OnnxRuntimeOnCpu(CpuBackend):
    """The backend that graphs are verified on."""

    name = "onnxruntime"
    library = "ONNX Runtime"
    precisions = ("fp32",)

    def passes(self, folded_input: bool) -> Sequence[Pass]:
        from boxcar.compiler.passes.interleave_input import InterleaveInput

        return [InterleaveInput()] if folded_input else []
