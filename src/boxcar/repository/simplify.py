"""Exact shortcuts inside an export that the runtimes do not find themselves."""

import onnx
from onnx import helper

from boxcar.families.graph import attributes_of


def chain_pools(graph: onnx.GraphProto) -> None:
    """Pyramid pooling takes maxima over 5, 9 and 13 cells. Each is a 5 of the one before."""
    widest: dict[str, tuple[str, int]] = {}
    for node in graph.node:
        if (radius := _pool_radius(node)) is None:
            continue
        source = node.input[0]
        earlier, covered = widest.get(source, (source, 0))
        if radius <= covered:
            continue
        widest[source] = (node.output[0], radius)
        rest = radius - covered
        node.input[0] = earlier
        node.ClearField("attribute")
        node.attribute.append(helper.make_attribute("kernel_shape", [2 * rest + 1] * 2))
        node.attribute.append(helper.make_attribute("pads", [rest] * 4))


def _pool_radius(node: onnx.NodeProto) -> int | None:
    """Of a square max pool that keeps its input's size."""
    if node.op_type != "MaxPool" or len(node.output) != 1:
        return None
    attributes = attributes_of(node)
    radius: int = attributes["kernel_shape"][0] // 2
    same_size = (
        attributes["kernel_shape"] == [2 * radius + 1] * 2
        and attributes.get("pads") == [radius] * 4
        and set(attributes.get("strides", [1])) | set(attributes.get("dilations", [1])) == {1}
    )
    return radius if same_size else None
