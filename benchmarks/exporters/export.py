"""Exports detectors with their real exporters, and records what each one's own code finds.

Usage, in the environment of requirements.txt: export.py IMAGES OUTPUT [CASE...]

Each case becomes OUTPUT/CASE/model.onnx, with expected.json beside it.
"""

import json
import math
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

os.environ.update(
    YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", ORT_DISABLE_TELEMETRY="1"
)

import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

CONFIDENCE = 0.2
_IMAGES = 8

Rows = list[list[Any]]
Oracle = Callable[[Path], Rows]


def spread_scores(
    model: Any, heads: Iterable[Any], images: list[Path], side: int, mean: float
) -> None:
    """Makes random weights respond to the picture, with scores that span 0 to 1.

    Freshly made, a detector gives every box of every picture the same score, and then any
    preprocessing would pass.
    """

    def rescale(layer: Any, _: Any, output: Any) -> Any:
        by_class = output.movedim(1 if isinstance(layer, torch.nn.Conv2d) else -1, 0).flatten(1)
        gain = 1.5 / by_class.std(dim=1)
        layer.weight *= gain.reshape(-1, *[1] * (layer.weight.ndim - 1))
        layer.bias.copy_((layer.bias - by_class.mean(dim=1)) * gain + mean)

    pictures = [to_tensor(Image.open(path).convert("RGB").resize((side, side))) for path in images]
    model.eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # Mostly in its activation's linear range, so that rounding does not grow with depth.
            layer.momentum = 1.0
            torch.nn.init.constant_(layer.weight, 0.3)
            layer.train()
    hooks = [head.register_forward_hook(rescale) for head in set(heads)]
    with torch.no_grad():
        model(torch.stack(pictures))
    for hook in hooks:
        hook.remove()
    model.eval()


def ultralytics_case(
    config: str, folder: Path, images: list[Path], logit: float | None = -6.5, **export: Any
) -> Oracle:
    import ultralytics

    kind = ultralytics.RTDETR if "rtdetr" in config else ultralytics.YOLO
    made = kind(config)
    head = made.model.model[-1]
    if "rtdetr" in config:
        spread_scores(made.model, [head.enc_score_head, *head.dec_score_head], images, 320, -5)
    elif made.task != "classify" and logit:
        branches = [*head.cv3, *getattr(head, "one2one_cv3", ())]
        spread_scores(made.model, [branch[-1] for branch in branches], images, 320, logit)
    made.model.pt_path = str(folder / "model.pt")
    path = made.export(format="onnx", **{"imgsz": 320} | export)
    served = kind(path)

    def oracle(image: Path) -> Rows:
        (result,) = served.predict(
            image,
            conf=CONFIDENCE,
            imgsz=export.get("imgsz", 320),
            rect=bool(export.get("dynamic")),
            retina_masks=True,
        )
        if result.obb is not None:
            parts = (result.obb.cls, result.obb.conf, result.obb.xyxy, result.obb.xyxyxyxy)
        elif result.keypoints is not None:
            parts = (result.boxes.cls, result.boxes.conf, result.boxes.xyxy, result.keypoints.data)
        else:
            parts = (
                result.boxes.cls,
                result.boxes.conf,
                result.boxes.xyxy,
                result.boxes.data[:, :0],
            )
        rows = [
            [result.names[int(class_id)], score, *box, *([shape] if shape else [])]
            for class_id, score, box, shape in zip(*(part.tolist() for part in parts), strict=True)
        ]
        return with_masks(rows, None if result.masks is None else result.masks.data.numpy())

    return oracle if made.task != "classify" else lambda _: []


def with_masks(rows: Rows, masks: Any) -> Rows:
    if masks is None:
        return rows
    from pycocotools.mask import encode

    encoded = (encode(mask.astype("uint8", order="F"))["counts"].decode() for mask in masks)
    return [[*row, counts] for row, counts in zip(rows, encoded, strict=True)]


def transformers_case(name: str, folder: Path, images: list[Path]) -> Oracle:
    import transformers as hf

    if name == "detr":
        model = hf.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
        processor = hf.DetrImageProcessorPil()
    elif name == "yolos":
        small = {"hidden_size": 192, "num_hidden_layers": 2, "num_attention_heads": 3}
        model = hf.YolosForObjectDetection(
            hf.YolosConfig(num_labels=20, initializer_range=0.08, **small)
        )
        processor = hf.YolosImageProcessorPil(size={"shortest_edge": 512, "longest_edge": 1333})
        spread_scores(model, [model.class_labels_classifier.layers[-1]], images, 512, 0)
    else:
        prefix = {"rt_detr": "RTDetr", "d_fine": "DFine"}[name]
        config = getattr(hf, f"{prefix}Config")(num_labels=80, freeze_backbone_batch_norms=False)
        model = getattr(hf, f"{prefix}ForObjectDetection")(config)
        processor = hf.RTDetrImageProcessorPil()
        spread_scores(
            model, [model.model.enc_score_head, *model.model.decoder.class_embed], images, 640, -5
        )
    model.config.save_pretrained(folder)
    processor.save_pretrained(folder)

    class Ports(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> tuple[Any, Any]:
            outputs = self.model(*inputs)
            return outputs.logits, outputs.pred_boxes

    sample = processor(Image.open(images[0]).convert("RGB"), return_tensors="pt")
    sides = {"pixel_values": {2: "height", 3: "width"}, "pixel_mask": {1: "height", 2: "width"}}
    inputs = list(sides)[: 2 if name == "detr" else 1]
    flexible = name in ("detr", "yolos")
    torch.onnx.export(
        Ports().eval(),
        tuple(sample[port] for port in inputs),
        folder / "model.onnx",
        input_names=inputs,
        output_names=["logits", "pred_boxes"],
        dynamic_axes={port: {0: "batch"} | (sides[port] if flexible else {}) for port in inputs},
        opset_version=17,
        dynamo=False,
    )

    def oracle(path: Path) -> Rows:
        image = Image.open(path).convert("RGB")
        with torch.no_grad():
            outputs = model(processor(image, return_tensors="pt")["pixel_values"])
        (found,) = processor.post_process_object_detection(outputs, CONFIDENCE, [image.size[::-1]])
        parts = (found[key].tolist() for key in ("labels", "scores", "boxes"))
        return [
            [model.config.id2label[i], score, *box] for i, score, box in zip(*parts, strict=True)
        ]

    return oracle


def rfdetr_case(name: str, folder: Path, images: list[Path]) -> Oracle:
    import rfdetr

    made = getattr(rfdetr, name)(pretrain_weights=None, device="cpu")
    network = made.model.model
    # Queries are assigned by rank, and with random weights rounding a pixel reorders the ranks.
    network.query_feat.weight.data[:] = network.query_feat.weight.data[0].clone()
    spread_scores(network, [network.class_embed], images, made.model.resolution, -5)
    Path(made.export(output_dir=str(folder))).rename(folder / "model.onnx")

    def oracle(path: Path) -> Rows:
        found = made.predict(Image.open(path).convert("RGB"), threshold=CONFIDENCE)
        parts = (found.class_id.tolist(), found.confidence.tolist(), found.xyxy.tolist())
        rows = [[str(class_id), score, *box] for class_id, score, box in zip(*parts, strict=True)]
        if found.mask is not None:  # its masks may spill out of their boxes, and boxcar's do not
            for mask, box in zip(found.mask, found.xyxy, strict=True):
                left, top, right, bottom = (max(0, math.ceil(side)) for side in box)
                mask[:top] = mask[bottom:] = mask[:, :left] = mask[:, right:] = False
        return with_masks(rows, found.mask)

    return oracle


def torchvision_case(folder: Path, images: list[Path]) -> Oracle:
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    # Random weights turn any resampling into other boxes, so these have the size that boxcar sends.
    for number, path in enumerate(images):
        images[number] = folder / f"{path.stem}.png"
        Image.open(path).convert("RGB").resize((1056, 800)).save(images[number])
    model = ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=5, score_thresh=CONFIDENCE
    )
    heads = [level[-1] for level in model.head.classification_head.module_list]
    spread_scores(model, heads[:3], images, 320, 0)
    for head in heads:
        head.bias.data[::5] += 6  # for the background, or every anchor would pass

    def prepared(path: Path) -> Any:
        return to_tensor(Image.open(path).convert("RGB"))

    torch.onnx.export(
        model,
        ([prepared(images[0])],),
        folder / "model.onnx",
        input_names=["image"],
        dynamic_axes={"image": {1: "height", 2: "width"}},
        opset_version=11,
        dynamo=False,
    )

    def oracle(path: Path) -> Rows:
        with torch.no_grad():
            (found,) = model([prepared(path)])
        parts = (found[key].tolist() for key in ("labels", "scores", "boxes"))
        return [[str(class_id), score, *box] for class_id, score, box in zip(*parts, strict=True)]

    return oracle


CASES: dict[str, Callable[[Path, list[Path]], Oracle]] = {
    "yolov8": partial(ultralytics_case, "yolov8n.yaml"),
    "yolov8-640": partial(ultralytics_case, "yolov8n.yaml", imgsz=640, dynamic=True),
    "yolov8-wide": partial(ultralytics_case, "yolov8n.yaml", imgsz=(224, 416)),
    "yolov8-fp16": partial(ultralytics_case, "yolov8n.yaml", quantize=16),
    "yolov8-batch4": partial(ultralytics_case, "yolov8n.yaml", batch=4),
    "yolov8-nms": partial(ultralytics_case, "yolov8n.yaml", nms=True, conf=CONFIDENCE),
    "yolov8-nms-dynamic": partial(
        ultralytics_case, "yolov8n.yaml", nms=True, conf=CONFIDENCE, dynamic=True
    ),
    "yolo11-dynamic": partial(ultralytics_case, "yolo11n.yaml", dynamic=True),
    "yolo12": partial(ultralytics_case, "yolo12n.yaml"),
    "yolo26": partial(ultralytics_case, "yolo26n.yaml"),
    "yolo26-end2end": partial(ultralytics_case, "yolo26n.yaml", nms=False),
    "ultralytics-rtdetr": partial(ultralytics_case, "rtdetr-l.yaml"),
    "detr": partial(transformers_case, "detr"),
    "yolos": partial(transformers_case, "yolos"),
    "transformers-rtdetr": partial(transformers_case, "rt_detr"),
    "transformers-dfine": partial(transformers_case, "d_fine"),
    "rfdetr": partial(rfdetr_case, "RFDETRNano"),
    "rfdetr-segment": partial(rfdetr_case, "RFDETRSegNano"),
    "torchvision": torchvision_case,
    **{
        f"{config}{suffix}": partial(ultralytics_case, f"{config}.yaml", **export)
        for task in ("seg", "pose", "obb")
        for config, suffix, export in (
            (f"yolo11n-{task}", "-dynamic", dict[str, Any](dynamic=True)),
            (f"yolo11n-{task}", "-nms", dict[str, Any](nms=True, conf=CONFIDENCE)),
            (f"yolo26n-{task}", "-end2end", dict[str, Any](nms=False)),
        )
    },
    "refused-cls": partial(ultralytics_case, "yolov8n-cls.yaml"),
}
# For benchmarks. With its weights as they are made, it finds nothing.
PLAIN = {
    "plain-640": partial(ultralytics_case, "yolov8n.yaml", logit=None, imgsz=640, dynamic=True)
}


def clipped(rows: Rows, image: Path) -> Rows:
    limits = Image.open(image).size * 2
    inside = [
        [
            *row[:2],
            *(min(max(v, 0), top) for v, top in zip(row[2:6], limits, strict=True)),
            *row[6:],
        ]
        for row in rows
    ]
    return [row for row in inside if row[2] < row[4] and row[3] < row[5]]


def main(image_folder: str, output: str, *chosen: str) -> None:
    for name in chosen or CASES:
        images = sorted(Path(image_folder).glob("*.jpg"))[:_IMAGES]
        folder = Path(output, name).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        oracle = (CASES | PLAIN)[name](folder, images)
        expected = {str(image.resolve()): clipped(oracle(image), image) for image in images}
        (folder / "expected.json").write_text(json.dumps(expected))
        print(f"{name}: {sum(map(len, expected.values()))} boxes", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
