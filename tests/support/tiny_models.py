"""Graphs of a few operators with each family's contract, whose right answers are known.

Each finds squares of pure red, green or blue that fill a 32-pixel cell of its 128-pixel input,
and scores a cell by how far one channel stands above the other two. A wrong channel order, mean,
std, resize or decoding therefore changes its label, score or box.
"""

from functools import partial

import numpy as np

from tests.support import tiny_heads as heads
from tests.support import tiny_tasks as tasks
from tests.support.scenes import NAMES
from tests.support.tiny_graph import CELL, IMAGENET, SIDE, TinyGraph


def ultralytics(path, names=NAMES, batch="batch", size=None, **settings):
    m = TinyGraph(batch=batch, size=size, **{"classes": len(names or NAMES)} | settings)
    metadata = {"task": "detect", "imgsz": f"[{SIDE}, {SIDE}]"}
    if names:
        metadata["names"] = str(dict(enumerate(names)))
    return m.save(path, metadata, output0=m.turned(m.g.concat(*m.cells((8, 16, 32)))))


def outlier_layers(path, harmful):
    """Four more layers before the head. The `harmful` ones carry a channel that swamps 8 bits."""
    m = TinyGraph(batch="batch", size=None)
    kernel, bias = np.eye(4, 3, dtype=np.float32)[..., None, None], np.zeros(4, np.float32)
    for layer in range(4):
        bias = np.float32([0, 0, 0, 1000 if layer in harmful else 0])
        m.image = m.g.op("Relu", m.g.op("Conv", m.image, kernel, bias))
        kernel = np.diag(np.float32([1, 1, 1, 0]))[..., None, None]
    m.image = m.g.op("Conv", m.image, kernel[:3])
    metadata = {
        "task": "detect",
        "imgsz": f"[{SIDE}, {SIDE}]",
        "names": str(dict(enumerate(NAMES))),
    }
    return m.save(path, metadata, output0=m.turned(m.g.concat(*m.cells((8, 16, 32)))))


def yolov8_shaped(path, joined_head=False):
    """Random weights in YOLOv8's patterns: a split, an upsampling, and branches for boxes alone.

    With `joined_head`, boxes and scores are joined and then split again, as real exports have it.
    """
    m, random = TinyGraph(batch="batch", size=None), np.random.default_rng(0)
    g = m.g

    def conv(tensor, inputs, outputs, side=1, stride=1, gain=1.0):
        kernel = random.normal(0, gain / (inputs**0.5 * side), (outputs, inputs, side, side))
        weights = (kernel.astype(np.float32), random.normal(0, 0.1, outputs).astype(np.float32))
        pads = [side // 2 * (stride == 1)] * 4
        return g.op("Conv", tensor, *weights, strides=[stride] * 2, pads=pads)

    def layer(*arguments):
        summed = conv(*arguments, gain=2)
        return g.op("Mul", summed, g.op("Sigmoid", summed))

    p3, p4, p5 = (layer(m.image, 3, 8, stride, stride) for stride in (8, 16, 32))
    enlarged = g.op("Resize", p5, None, [1.0, 1.0, 2.0, 2.0], mode="nearest")
    p4 = layer(g.concat(enlarged, p4, axis=1), 16, 8)
    left, right = g.op_with_outputs("Split", 2, p3, axis=1)
    p3 = g.concat(left, layer(right, 4, 4, 3), axis=1)
    levels = []
    for features, stride in zip((p3, p4, p5), (8, 16, 32), strict=True):
        offsets = m.flat(conv(layer(layer(features, 8, 6, 3), 6, 6, 3), 6, 4), 4)
        centres = g.op("Mul", g.op("Add", m.level(stride)[1], 0.5), float(stride))
        plain = g.concat(centres, m.filled(centres, 2.0 * stride), axis=1)
        logits = g.op("Sub", m.flat(conv(features, 8, 3), 3), 1.0)
        if joined_head:
            joined = g.concat(offsets, logits, axis=1)
            offsets, logits = g.op_with_outputs("Split", 2, joined, [4, 3], axis=1)
        scores = g.op("Sigmoid", logits)
        levels.append((g.op("Add", plain, g.op("Mul", g.op("Tanh", offsets), 6.0)), scores))
    output = g.concat(*(g.concat(*parts) for parts in zip(*levels, strict=True)), axis=1)
    return m.save(path, {"task": "detect", "imgsz": f"[{SIDE}, {SIDE}]"}, output0=output)


def ultralytics_end2end(path):
    m = TinyGraph()
    boxes, scores = m.cells([CELL])
    return m.save(path, output0=m.g.concat(m.corners(boxes), *m.best(scores)))


def ultralytics_rtdetr(path, ranked=True):
    m = TinyGraph()
    boxes, scores = m.cells([CELL])
    rest = m.best(scores) if ranked else [scores]
    return m.save(path, output0=m.g.concat(m.g.op("Div", boxes, float(SIDE)), *rest))


def yolov5(path, per_cell=3, classes=3):
    m = TinyGraph(classes=classes)
    boxes, scores = m.cells([stride for stride in (8, 16, 32) for _ in range(per_cell)])
    objectness = m.best(scores)[0]
    return m.save(path, output0=m.g.concat(boxes, objectness, m.g.op("Div", scores, objectness)))


def yolov7_end2end(path, threshold=0.005):
    m = TinyGraph(batch="batch")
    g = m.g
    boxes, scores = m.cells([CELL])
    score, class_id = m.best(scores)
    image = g.op("CumSum", m.filled(score, 1.0), 0, exclusive=1)
    rows = g.op("Reshape", g.concat(image, m.corners(boxes), class_id, score), [-1, 7])
    found = g.op("NonZero", g.op("Greater", g.op("Gather", rows, 6, axis=1), threshold))
    return m.save(path, output=g.op("Gather", rows, g.op("Gather", found, 0)))


def yolov7_with_nms(path):
    """With the NonMaxSuppression operator, as YOLOv7's own exporter writes it."""
    m = TinyGraph(batch="batch")
    image, class_id, score, box = heads.selected(m)
    return m.save(path, output=m.g.concat(image, box, class_id, score))


def yolox(path, size=(SIDE, SIDE)):
    m = TinyGraph(size=size, opset=11)
    g, levels = m.g, []
    for stride in (8, 16, 32):
        scores, grid = m.level(stride, ((0, 0, 0), (1, 1, 1)), bgr=True)
        root = g.op("Sqrt", g.unsqueeze(g.reduce("Max", scores, 1), 1))
        parts = (m.filled(grid, 0.5), m.filled(grid, 0.0), root, g.op("Div", scores, root))
        levels.append(g.concat(*parts, axis=1))
    return m.save(path, output=m.turned(g.concat(*levels)))


def rtdetr(path):
    m = TinyGraph(batch="batch")
    g = m.g
    boxes, scores = m.cells([CELL])
    sizes = g.unsqueeze(g.op("Tile", m.add_input("orig_target_sizes", 2), [1, 2]), 1)
    score, class_id = (g.op("Reshape", each, [0, -1]) for each in m.best(scores))
    boxes = g.op("Mul", g.op("Div", m.corners(boxes), float(SIDE)), sizes)
    return m.save(path, labels=class_id, boxes=boxes, scores=score)


def transformers_rtdetr(path):
    m = TinyGraph("pixel_values", batch="batch", opset=18)
    boxes, scores = m.cells([CELL])
    path.with_name("config.json").write_text('{"model_type": "rt_detr"}')
    return m.save(path, logits=m.logits(scores), pred_boxes=m.g.op("Div", boxes, float(SIDE)))


def deformable_detr(path):
    """With no config.json."""
    m = TinyGraph("pixel_values", batch="batch")
    boxes, scores = m.cells([CELL], normal=IMAGENET)
    mask = m.g.op("ReduceMin", m.add_input("pixel_mask", SIDE, SIDE), axes=[1, 2])
    logits = m.logits(m.g.op("Mul", scores, mask))
    return m.save(path, logits=logits, pred_boxes=m.g.op("Div", boxes, float(SIDE)))


def rfdetr(path):
    m = TinyGraph("input")
    boxes, scores = m.cells([CELL], normal=IMAGENET)
    return m.save(path, dets=m.g.op("Div", boxes, float(SIDE)), labels=m.logits(scores))


def detr(path):
    m = TinyGraph("pixel_values", batch="batch")
    g = m.g
    boxes, scores = m.cells([CELL], normal=IMAGENET)
    mask = g.op("ReduceMin", m.add_input("pixel_mask", SIDE, SIDE), axes=[1, 2])
    scores = g.op("Mul", scores, mask)
    nothing = g.op("Max", g.op("Sub", 1.0, g.op("ReduceSum", scores, [2])), 1e-4)
    logits = g.op("Add", g.op("Log", g.concat(scores, nothing)), 5.0)
    return m.save(path, logits=logits, pred_boxes=g.op("Div", boxes, float(SIDE)))


FAMILY_MODELS = {
    "ultralytics": ultralytics,
    "ultralytics-end2end": ultralytics_end2end,
    "ultralytics-rtdetr": ultralytics_rtdetr,
    "ultralytics-rtdetr older": partial(ultralytics_rtdetr, ranked=False),
    "yolov5": yolov5,
    "yolov7-end2end": yolov7_end2end,
    "yolox": yolox,
    "rtdetr": rtdetr,
    "transformers-rtdetr": transformers_rtdetr,
    "rfdetr": rfdetr,
    "detr": detr,
    "distance-bins": heads.nanodet,
    "distance-bins picodet": heads.picodet,
    "distance-bins nanodet-plus": heads.nanodet_plus,
    "distance-bins gfl": heads.gfl,
    "distance-bins rockchip": heads.yolov8_cut,
    "distance-bins channels last": partial(heads.yolov8_cut, form="channels last"),
    "distance-bins joined": partial(heads.yolov8_cut, form="joined"),
    "yolov5-undecoded": heads.yolov5_undecoded,
    "yolov5-undecoded planes": partial(heads.yolov5_undecoded, form="planes"),
    "yolov5-undecoded channels last": partial(heads.yolov5_undecoded, form="channels last"),
    "yolov5-undecoded five axes": partial(heads.yolov5_undecoded, form="five axes"),
    "ssd": heads.ssd,
    "scrfd": partial(heads.scrfd, batched=False),
    "yunet": heads.yunet,
    "prior-boxes": heads.prior_boxes,
    "yolo-landmarks": heads.yolo_landmarks,
    "deformable-detr": deformable_detr,
    "class-first-rows": heads.class_first_rows,
    "torchvision": heads.torchvision,
    "mmdeploy": heads.mmdeploy,
    "tensorflow": heads.tensorflow,
    "efficient-nms": heads.efficient_nms,
    "efficient-nms plugin": heads.efficient_nms_plugin,
    "ultralytics-segment": tasks.segment,
    "ultralytics-segment end-to-end": partial(tasks.segment, form="finished"),
    "ultralytics-segment bare": partial(tasks.segment, metadata=False),
    "ultralytics-pose": tasks.pose,
    "ultralytics-pose end-to-end": partial(tasks.pose, form="finished"),
    "ultralytics-pose bare": partial(tasks.pose, metadata=False),
    "ultralytics-obb": tasks.obb,
    "ultralytics-obb end-to-end": partial(tasks.obb, form="finished"),
    "ultralytics-obb bare": partial(tasks.obb, metadata=False),
    "rfdetr-segment": tasks.rfdetr_segment,
}
SQUARE_FINDERS = {name.split()[0] for name in FAMILY_MODELS}
"""Every family but `owl`, whose small model is in tiny_owl.py."""
TENSORRT_OBSTACLES = {
    "yolov7-end2end": ["the operator NonZero"],
    "class-first-rows": ["the operator NonMaxSuppression"],
    "torchvision": ["the operator NonMaxSuppression"],
}
