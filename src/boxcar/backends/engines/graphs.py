"""Writing the FP16 form of a built graph, from which an engine is then built."""

from pathlib import Path

from boxcar.compiler.network import precision_of
from boxcar.compiler.passes.half_precision import OPSET_FOR_INT8, HalfPrecision
from boxcar.graph.model_file import in_opset, read_built, serialised
from boxcar.graph.tidy import tidy


def write_in_half(graph: Path, target: Path) -> Path:
    model = read_built(graph)
    if precision_of(model) == "int8":
        model = in_opset(model, OPSET_FOR_INT8)
    target.write_bytes(serialised(tidy(HalfPrecision()(model).model)))
    return target
