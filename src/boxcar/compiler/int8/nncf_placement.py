"""Asking NNCF where a graph's quantisers go, and for their ranges."""

import contextlib
import io
import logging
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import onnx_ir as ir

from boxcar.compiler.network import network_of
from boxcar.core.arrays import Array
from boxcar.core.contract import PIXELS
from boxcar.core.errors import ModelError, needs_extra, one_line
from boxcar.core.telemetry import disable_telemetry
from boxcar.steps.runtimes.onnxruntime import import_onnxruntime
from boxcar.steps.runtimes.openvino import import_openvino


def placed_by_nncf(
    model: ir.Model,
    images: Sequence[Array],
    for_gpu: bool,
    full_range: bool,
    in_float: Collection[ir.Node],
) -> ir.Model:
    nncf = _import_nncf()
    advanced = nncf.quantization.advanced_parameters
    network = set(network_of(model.graph)) - set(in_float)
    # The input's scaling and the boxes' arithmetic need more than 8 bits, and cost little.
    outside = [node.name for node in model.graph if node not in network]
    parameters = advanced.AdvancedQuantizationParameters(
        overflow_fix=advanced.OverflowFix("disable" if full_range else "enable"),
        disable_bias_correction=True,
        weights_quantization_params=advanced.QuantizationParameters(narrow_range=True),
    )
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            quantised = nncf.quantize(
                ir.to_proto(model),
                nncf.Dataset([{PIXELS: pixels} for pixels in images]),
                preset=nncf.QuantizationPreset("performance" if for_gpu else "mixed"),
                subset_size=len(images),
                ignored_scope=nncf.IgnoredScope(names=outside, validate=False),
                advanced_parameters=parameters,
            )
    except Exception as error:  # NNCF's errors share no narrower base
        raise ModelError(f"NNCF cannot quantise it: {one_line(error)}") from error
    result: ir.Model = ir.from_proto(quantised)
    result.graph.sort()
    return result


def _import_nncf() -> Any:
    disable_telemetry()
    with needs_extra("int8"):
        import_onnxruntime()
        import_openvino()
        import nncf
        import nncf.quantization.advanced_parameters

    logging.getLogger("nncf").setLevel(logging.ERROR)  # its own call also mutes shared handlers
    return nncf
