"""More tiny graphs, as in `tiny_models`: undecoded heads, pairs and finished detections."""

import json

import numpy as np
import onnx_ir as ir

from tests.support.tiny_graph import CELL, IMAGENET, SIDE, UNIT, TinyGraph

RAW = ((0, 0, 0), (1, 1, 1))
IMAGENET_BGR = tuple(levels[::-1] for levels in IMAGENET)
YOLOV5_ANCHOR = (156, 198)  # the second of stride 32, which alone finds anything here


def columns(m, like, *values):
    """[B, values, cells], the same in every cell."""
    zeros = m.filled(m.g.slice(like, 0, 1, axis=1), 0.0)
    return m.g.op("Add", zeros, np.float32(values).reshape(1, -1, 1))


def planes(m, tensor, stride, channels_last=False):
    """[B, columns, cells] as a feature map."""
    width, height = m.size
    shaped = m.g.op("Reshape", tensor, [0, 0, height // stride, width // stride])
    return m.g.op("Transpose", shaped, perm=[0, 2, 3, 1]) if channels_last else shaped


def bins(m, like, count, sides=(0.5,) * 4):
    """Each side's distance is 0, 0.5 or 1 stride."""
    logits = [9 if abs(i - side) < 1 else -9 for side in sides for i in range(count)]
    return columns(m, like, *logits)


def nanodet(path, strides=(8, 16, 32), normal=IMAGENET_BGR, bgr=True):
    m, outputs = TinyGraph(opset=11), {}
    for stride in strides:
        scores = m.level(stride, normal, bgr)[0]
        outputs |= {
            f"cls_{stride}": m.turned(scores),
            f"dis_{stride}": m.turned(bins(m, scores, 8)),
        }
    return m.save(path, **outputs)


def picodet(path):
    return nanodet(path, (8, 16, 32, 64), IMAGENET, bgr=False)


def nanodet_plus(path, image="images"):
    m = TinyGraph(image)
    scores = m.g.concat(*(m.level(s, IMAGENET_BGR, bgr=True)[0] for s in (8, 16, 32, 64)))
    sides = bins(m, scores, 8, (0, 0, 1, 1))
    return m.save(path, output=m.turned(m.g.concat(scores, sides, axis=1)))


def gfl(path):
    """Five levels of 17 bins, with distances from a cell's corner."""
    m, outputs = TinyGraph(), {}
    for stride in (8, 16, 32, 64, 128):
        scores = m.level(stride, IMAGENET)[0]
        outputs[f"cls_{stride}"] = planes(m, scores, stride)
        outputs[f"dis_{stride}"] = planes(m, bins(m, scores, 17, (0, 0, 1, 1)), stride)
    return m.save(path, **outputs)


def yolov8_cut(path, form="rockchip"):
    m, outputs = TinyGraph(), []
    for stride in (32, 16, 8):
        scores = m.level(stride)[0]
        sides, total = bins(m, scores, 16), m.g.op("ReduceSum", scores, [1])
        parts = {
            "rockchip": [sides, scores, m.g.op("Clip", total, 0.0, 1.0)],
            "channels last": [sides, m.logits(scores)],
            "joined": [m.g.concat(sides, m.logits(scores), axis=1)],
        }[form]
        outputs += [planes(m, part, stride, form == "channels last") for part in parts]
    return m.save(path, **{f"out{number}": each for number, each in enumerate(outputs)})


def yolov5_undecoded(
    path, form="joined", anchor=YOLOV5_ANCHOR, strides=(8, 16, 32), size=(SIDE, SIDE)
):
    m, levels = TinyGraph(size=size), []
    g = m.g
    for stride in strides:
        scores = m.level(stride)[0]
        root = g.op("Sqrt", g.unsqueeze(g.reduce("Max", scores, 1), 1))
        box = columns(m, scores, 0.5, 0.5, *(np.sqrt(CELL / np.array(anchor)) / 2))
        finds = g.concat(box, root, g.op("Div", scores, root), axis=1)
        idle = columns(m, scores, 0.5, 0.5, 0.5, 0.5, 1e-4, 0.5, 0.5, 0.5)
        anchors = [idle, finds, idle]
        if form == "joined":
            levels += map(m.turned, anchors)
        else:
            level = planes(m, m.logits(g.concat(*anchors, axis=1)), stride, form == "channels last")
            if form == "five axes":
                apart = g.op("Reshape", level, [0, 3, 8, size[1] // stride, size[0] // stride])
                level = g.op("Transpose", apart, perm=[0, 1, 3, 4, 2])
            levels.append(level)
    levels = [g.concat(*levels, axis=1)] if form == "joined" else levels
    return m.save(path, **{f"out{number}": each for number, each in enumerate(levels)})


def ssd(path):
    m = TinyGraph()
    g = m.g
    boxes, scores = m.cells([CELL], normal=((127,) * 3, (128,) * 3))
    background = g.op("Max", g.op("Sub", 1.0, g.op("ReduceSum", scores, [2])), 0.0)
    corners = g.op("Div", m.corners(boxes), float(SIDE))
    return m.save(path, scores=g.concat(background, scores), boxes=corners)


def scrfd(path, batched=True):
    """It finds red squares alone, with a cell's second anchor."""
    m, outputs = TinyGraph(size=None if batched else (SIDE, SIDE), classes=1), {}
    for stride in (8, 16, 32):
        scores = m.level(stride, ((127.5,) * 3, (128,) * 3))[0]
        parts = {
            "score": (m.g.concat(m.filled(scores, 0.0), scores, axis=1), 1),
            "bbox": (columns(m, scores, 3, 3, 3, 3, 0, 0, 1, 1), 4),
            "kps": (columns(m, scores, *[0.5] * 20), 10),
        }
        for name, (both, width) in parts.items():
            shape = [1, -1, width] if batched else [-1, width]
            outputs[f"{name}_{stride}"] = m.g.op("Reshape", m.turned(both), shape)
    return m.save(path, **outputs)


def yunet(path):
    """It finds red squares alone."""
    m, outputs = TinyGraph(classes=1), {}
    for stride in (8, 16, 32):
        scores = m.level(stride, RAW, bgr=True)[0]
        parts = {
            "cls": m.filled(scores, 1.0),
            "obj": scores,
            "bbox": columns(m, scores, 0.5, 0.5, 0, 0),
            "kps": columns(m, scores, *[0.5] * 10),
        }
        outputs |= {f"{name}_{stride}": m.turned(part) for name, part in parts.items()}
    return m.save(path, **outputs)


def prior_boxes(path, size=(SIDE, SIDE)):
    """As UltraFace before its decoding. Only the first prior of stride 32, of 64 pixels, finds."""
    m, offsets, shares = TinyGraph(size=size), [], []
    g, shrink = m.g, np.log(CELL / 64) / 0.2
    for stride, count in ((8, 3), (16, 2), (32, 2), (64, 3)):
        scores = m.level(stride, ((127,) * 3, (128,) * 3))[0]
        background = g.op("Max", g.op("Sub", 1.0, g.op("ReduceSum", scores, [1])), 0.0)
        idle = [columns(m, scores, 1, 0, 0, 0)] * (count - 1)
        rows = m.turned(g.concat(background, scores, *idle, axis=1))
        shares.append(g.op("Reshape", rows, [0, -1, 4]))
        rows = m.turned(columns(m, scores, *[0, 0, shrink, shrink] * count))
        offsets.append(g.op("Reshape", rows, [0, -1, 4]))
    return m.save(path, scores=g.concat(*shares, axis=1), boxes=g.concat(*offsets, axis=1))


def yolo_landmarks(path, order="bokc", values=2, axes="BNC", fractions=False):
    """`order` is that of the box, objectness, keypoints and classes. The points are two corners."""
    m = TinyGraph()
    g = m.g
    boxes, scores = m.cells((8, 16, 32))
    boxes = g.op("Div", boxes, float(SIDE)) if fractions else boxes
    corners = m.corners(boxes)
    sure = [m.filled(g.slice(boxes, 0, 1), 1.0)] if values == 3 else []
    points = g.concat(g.slice(corners, 0, 2), *sure, g.slice(corners, 2, 4), *sure)
    best = m.best(scores)[0]
    classes = g.op("Div", scores, best) if "o" in order else scores
    rows = g.concat(*({"b": boxes, "o": best, "k": points, "c": classes}[each] for each in order))
    return m.save(path, output=rows if axes == "BNC" else m.turned(rows))


def selected(m, threshold=0.005, **normalising):
    """The image, class id, score and corners of what passes NMS, each [N, columns]."""
    g = m.g
    boxes, scores = m.cells([CELL], **normalising)
    boxes, scores = m.corners(boxes), m.turned(scores)
    kept = g.op("NonMaxSuppression", boxes, scores, [100], [0.5], [threshold])
    image, class_id = (g.slice(g.to_float(kept), column, column + 1) for column in (0, 1))
    box = g.op("GatherND", boxes, g.op("Gather", kept, [0, 2], axis=1))
    return image, class_id, g.unsqueeze(g.op("GatherND", scores, kept), 1), box


def class_first_rows(path, name="detections"):
    m = TinyGraph(batch="batch")
    return m.save(path, **{name: m.g.concat(*selected(m, normal=RAW, bgr=True))})


def torchvision(path):
    m = TinyGraph()
    g = m.g
    m.image.shape = ir.Shape([3, SIDE, SIDE])
    m.image = g.unsqueeze(m.image, 0)
    _, class_id, score, box = selected(m)
    labels = g.cast(g.op("Add", g.op("Reshape", class_id, [-1]), 1.0), ir.DataType.INT64)
    labels.name, labels.dtype = "scores", ir.DataType.INT64  # misnamed, as many exports are
    m.model.graph.outputs.append(labels)
    return m.save(path, boxes=box, labels=g.op("Reshape", score, [-1]))


def ranked(m, **normalising):
    """Corners, scores and class ids, best first, and then a row that a count must drop."""
    g = m.g
    boxes, scores = m.cells([CELL], **normalising)
    rows = g.concat(m.corners(boxes), *m.best(scores))
    stale = g.op("Add", m.filled(g.slice(rows, 0, 1, axis=1), 0.0), [1.0, 1.0, 9.0, 9.0, 0.9, 1.0])
    rows = g.concat(rows, stale, axis=1)
    count = m.filled(g.op("Gather", g.op("Gather", rows, 0, axis=1), 0, axis=1), 16.0)
    return g.slice(rows, 0, 4), *(g.op("Gather", rows, i, axis=2) for i in (4, 5)), count


def mmdeploy(path):
    m = TinyGraph("input", batch="batch")
    boxes, scores = m.cells([CELL], normal=IMAGENET_BGR, bgr=True)
    score, class_id = m.best(scores)
    mean, std = IMAGENET_BGR
    transforms = [
        {"type": "LoadImageFromFile", "backend_args": None},
        {"type": "Resize", "keep_ratio": True, "size": [SIDE, SIDE]},
        {"type": "Pad", "size": [SIDE, SIDE], "pad_val": {"img": [114, 114, 114]}},
        {"type": "Normalize", "to_rgb": False, "mean": mean, "std": std},
    ]
    pipeline = {"pipeline": {"tasks": [{"transforms": transforms}]}}
    path.with_name("pipeline.json").write_text(json.dumps(pipeline))
    dets = m.g.concat(m.corners(boxes), score)
    return m.save(path, dets=dets, labels=m.g.op("Reshape", class_id, [0, -1]))


def tensorflow(path):
    m = TinyGraph("input_tensor")
    g = m.g
    m.image.dtype, m.image.shape = ir.DataType.UINT8, ir.Shape([1, SIDE, SIDE, 3])
    m.image = g.to_float(g.op("Transpose", m.image, perm=[0, 3, 1, 2]))
    boxes, scores, class_ids, count = ranked(m, normal=RAW)
    fractions = g.op("Div", g.op("Gather", boxes, [1, 0, 3, 2], axis=2), float(SIDE))
    return m.save(
        path,
        detection_boxes=fractions,
        detection_classes=g.op("Add", class_ids, 1.0),
        detection_scores=scores,
        num_detections=count,
        raw_detection_boxes=fractions,
    )


def efficient_nms(path):
    m = TinyGraph(batch="batch")
    boxes, scores, class_ids, count = ranked(m)
    outputs = {"det_boxes": boxes, "det_scores": scores, "det_classes": class_ids}
    return m.save(path, num_dets=m.g.unsqueeze(count, 1), **outputs)


def efficient_nms_plugin(path, with_anchors=False):
    m = TinyGraph(batch="batch")
    boxes, scores = m.cells([CELL])
    inputs = [boxes, m.logits(scores), boxes] if with_anchors else [boxes, m.logits(scores)]
    attributes = {"box_coding": 1, "score_activation": 1, "background_class": -1}
    results = m.g.op_with_outputs("EfficientNMS_TRT", 4, *inputs, **attributes)
    results[0].producer().domain, m.model.opset_imports["TRT"] = "TRT", 1
    names = ("num_dets", "det_boxes", "det_scores", "det_classes")
    return m.save(path, **dict(zip(names, results, strict=True)))


def grey(path, dtype=ir.DataType.FLOAT, channels_last=False):
    """One class, which scores a cell's brightness above 100 of 255."""
    m = TinyGraph(batch="batch", classes=1)
    g, image = m.g, m.image
    image.dtype = dtype
    image.shape = ir.Shape(["batch", SIDE, SIDE, 1] if channels_last else ["batch", 1, SIDE, SIDE])
    image = g.op("Transpose", image, perm=[0, 3, 1, 2]) if channels_last else image
    image = image if dtype == ir.DataType.FLOAT else g.op("Div", g.to_float(image), 255.0)
    m.image = g.concat(image, *[m.filled(image, 50 / 255)] * 2, axis=1)
    return m.save(path, output0=m.turned(g.concat(*m.cells((8, 16, 32), normal=UNIT))))


def unknown(path):
    """No family reads it: logits first, and then a corner and a size in fractions."""
    m = TinyGraph()
    g = m.g
    boxes, scores = m.cells([CELL])
    corner_and_size = g.concat(g.slice(m.corners(boxes), 0, 2), g.slice(boxes, 2, 4))
    return m.save(path, found=g.concat(m.logits(scores), g.op("Div", corner_and_size, float(SIDE))))
