"""onnx-ir's own passes, in the combinations that every edit needs."""

import onnx_ir as ir
from onnx_ir.passes import common

from boxcar.graph.nodes import channels_of


def tidy(model: ir.Model) -> ir.Model:
    """Sorts the nodes, removes what nothing reads, and makes the names unique. In place."""
    cleanup = ir.passes.Sequential(
        common.TopologicalSortPass(), common.RemoveUnusedNodesPass(), common.NameFixPass()
    )
    return cleanup(model).model


def infer_shapes(model: ir.Model) -> None:
    """Infers what shapes it can. Exports have operators that inference cannot follow."""
    common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(model)


def forget_shapes(model: ir.Model) -> None:
    """Removes the inner shapes, which may say batch 1 and mislead a runtime.

    The channel counts stay true, so they are kept in each value's `meta`, for `channels_of`.
    """
    for node in model.graph.all_nodes():
        for value in node.outputs:
            if value not in model.graph.outputs:
                value.meta["channels"] = channels_of(value)
                value.shape = None
            if not value.is_graph_output():
                value.type = None
