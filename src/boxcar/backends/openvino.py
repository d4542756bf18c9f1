"""OpenVINO, in a step on a CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from boxcar.backends.backend import CpuBackend

if TYPE_CHECKING:
    from boxcar.compiler.passes.base import Pass


class OpenVinoOnCpu(CpuBackend):
    """The only CPU backend that runs BF16 and INT8."""

    name = "openvino"
    library = "OpenVINO"
    precisions = ("fp32", "bf16", "int8")

    def passes(self, folded_input: bool) -> Sequence[Pass]:
        from boxcar.compiler.passes.transpose_floats import TransposeFloats

        return [TransposeFloats()]
