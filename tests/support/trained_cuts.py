"""Trained models in other exports' forms: cut before their decoding, or with another end."""

import numpy as np
import onnx
import onnx_ir as ir

from boxcar.graph.builder import GraphBuilder
from boxcar.graph.model_file import load_model
from boxcar.graph.nodes import constant_of
from boxcar.graph.tidy import infer_shapes, tidy


def _saved(model, path, outputs):
    model.graph.outputs.clear()
    for name, value in outputs.items():
        GraphBuilder(model, name).output(value, name)
    model.metadata_props.pop("task", None)
    onnx.save(ir.to_proto(tidy(model)), path)
    return path


def cut_at_last_convolutions(source, path, channels):
    """As exporters for edge devices do. `channels` are those of the head's convolutions."""
    model = load_model(source)
    last = [
        node.outputs[0]
        for node in model.graph
        if node.op_type == "Conv"
        and len(constant_of(node.inputs[1])) in channels
        and all(reader.op_type in ("Concat", "Reshape", "Shape") for reader in node.successors())
    ]
    g = GraphBuilder(model)
    return _saved(model, path, {f"head{n}": g.to_float(each) for n, each in enumerate(last)})


def _boxes_and_scores(model):
    g = GraphBuilder(model)
    rows = g.op("Transpose", model.graph.outputs[0], perm=[0, 2, 1])
    return g, g.slice(rows, 0, 4), g.slice(rows, 4)


def with_efficient_nms(source, path):
    model = load_model(source)
    g, boxes, scores = _boxes_and_scores(model)
    results = g.op_with_outputs("EfficientNMS_TRT", 4, boxes, scores, box_coding=1)
    results[0].producer().domain, model.opset_imports["TRT"] = "TRT", 1
    names = ("num_dets", "det_boxes", "det_scores", "det_classes")
    return _saved(model, path, dict(zip(names, results, strict=True)))


def with_unknown_outputs(source, path):
    """Logits, and boxes as a corner and a size."""
    model = load_model(source)
    g, boxes, scores = _boxes_and_scores(model)
    sizes = g.slice(boxes, 2, 4)
    corner = g.op("Sub", g.slice(boxes, 0, 2), g.op("Mul", sizes, 0.5))
    scores = g.op("Clip", scores, np.float32(1e-7), np.float32(1 - 1e-7))
    logits = g.op("Log", g.op("Div", scores, g.op("Sub", 1.0, scores)))
    return _saved(model, path, {"where": g.concat(corner, sizes), "what": logits})


def with_boxes_as_fractions(source, path, side=416):
    """As Ultralytics exports for quantising, at one fixed size."""
    model = load_model(source)
    g, boxes, scores = _boxes_and_scores(model)
    model.graph.inputs[0].shape = ir.Shape([1, 3, side, side])
    rows = g.concat(g.op("Div", boxes, float(side)), scores)
    return _saved(model, path, {"output0": g.op("Transpose", rows, perm=[0, 2, 1])})


def transposed(source, path):
    """Every output of rank 3 with its last two axes swapped."""
    model = load_model(source)
    g, outputs = GraphBuilder(model, "transposed"), list(model.graph.outputs)
    infer_shapes(model)
    model.graph.outputs.clear()
    for value in outputs:
        name, value.name = value.name, f"{value.name}/before"
        result, dims = g.to_float(value), None
        if len(value.shape) == 3:
            result = g.op("Transpose", result, perm=[0, 2, 1])
            dims = [value.shape[axis] for axis in (0, 2, 1)]
        g.output(result, name, dims)
    onnx.save(ir.to_proto(tidy(model)), path)
    return path


def yolox_decoded(source, path, objectness=True, side=416):
    """YOLOX with boxes in pixels, and its columns first. In YOLOv6 the objectness is always 1."""
    model = load_model(source)
    g, rows = GraphBuilder(model, "decoded"), model.graph.outputs[0]
    cells = [(x, y, s) for s in (8, 16, 32) for y in range(side // s) for x in range(side // s)]
    cells = np.array(cells, np.float32)
    centres = g.op("Mul", g.op("Add", g.slice(rows, 0, 2), cells[:, :2]), cells[:, 2:])
    sizes = g.op("Mul", g.op("Exp", g.slice(rows, 2, 4)), cells[:, 2:])
    first, scores = g.slice(rows, 4, 5), g.slice(rows, 5)
    if not objectness:
        first, scores = g.op("Add", g.op("Mul", first, 0.0), 1.0), g.op("Mul", scores, first)
    columns = g.op("Transpose", g.concat(centres, sizes, first, scores), perm=[0, 2, 1])
    return _saved(model, path, {"columns": columns})


def with_anchors_apart(source, path, axes):
    """A YOLOv5 head of [B, 3 x columns, H, W], with its three anchors on an axis of their own.

    `axes` orders the letters B, A, C, H and W. N stands for H and W merged.
    """
    model = load_model(source)
    g, levels = GraphBuilder(model, "apart"), {}
    infer_shapes(model)
    for number, value in enumerate(model.graph.outputs):
        height, width = value.shape[2:]
        letters, cells = ("BACN", [height * width]) if "N" in axes else ("BACHW", [height, width])
        apart = g.op("Reshape", value, [0, 3, -1, *cells])
        levels[f"level{number}"] = g.op("Transpose", apart, perm=list(map(letters.index, axes)))
    return _saved(model, path, levels)


def taking_bgr(source, path):
    model = load_model(source)
    (image,), g = model.graph.inputs, GraphBuilder(model)
    readers = list(image.uses())
    swapped = g.op("Gather", image, [2, 1, 0], axis=1)
    for node, index in readers:
        node.replace_input_with(index, swapped)
    onnx.save(ir.to_proto(tidy(model)), path)
    return path
