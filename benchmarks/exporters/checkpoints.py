"""Writes a checkpoint as each framework's training does, and records what its `predict` finds.

In the environment of requirements.txt, run:
python -m benchmarks.exporters.checkpoints IMAGES YOLO11N_ONNX OUTPUT CASE

It writes the checkpoint and expected.json into OUTPUT/CASE, and prints the checkpoint's path.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnx.numpy_helper
import torch
from benchmarks.exporters.export import CONFIDENCE, Oracle, Rows, clipped, spread_scores
from PIL import Image

_IMAGES = 8
_DETR_SIZE = {"shortest_edge": 384, "longest_edge": 640}  # a quarter of the usual pixels
Made = tuple[Path, Oracle]


def ultralytics_case(folder: Path, images: list[Path], trained: Path) -> Made:
    """YOLO11n, with the trained weights of its export."""
    from ultralytics import YOLO

    made, export = YOLO("yolo11n.yaml"), onnx.load(trained)
    made.fuse()
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in export.graph.initializer}
    for name, values in made.model.named_parameters():
        values.data = torch.tensor(weights[name])
    names = next(each.value for each in export.metadata_props if each.key == "names")
    made.model.names = dict(enumerate(names.split("'")[1::2]))
    made.save(path := folder / "best.pt")
    return path, partial(_predicted, YOLO(path))


def ultralytics_rtdetr_case(folder: Path, images: list[Path], _: Path) -> Made:
    from ultralytics import RTDETR

    made = RTDETR("rtdetr-l.yaml")
    head = made.model.model[-1]
    spread_scores(made.model, [head.enc_score_head, *head.dec_score_head], images, 320, -5)
    made.ckpt = {"train_args": {"imgsz": 320}}
    made.save(path := folder / "best.pt")
    return path, partial(_predicted, RTDETR(path))


def _predicted(model: Any, image: Path) -> Rows:
    (result,) = model.predict(image, conf=CONFIDENCE)
    return [[result.names[int(row[5])], row[4], *row[:4]] for row in result.boxes.data.tolist()]


def rfdetr_case(folder: Path, images: list[Path], _: Path) -> Made:
    import rfdetr

    names = ["bolt", "nut", "washer"]
    made = rfdetr.RFDETRNano(pretrain_weights=None, device="cpu", num_classes=len(names))
    network = made.model.model
    # Queries are assigned by rank, and with random weights rounding a pixel reorders the ranks.
    network.query_feat.weight.data[:] = network.query_feat.weight.data[0].clone()
    spread_scores(network, [network.class_embed], images, made.model.resolution, -4)
    network.class_embed.bias.data[-1] = -50  # training never raises the spare class
    saved = {"model": network.state_dict(), "model_name": "RFDETRNano"}
    path = folder / "checkpoint_best_total.pth"
    torch.save(saved | {"args": {"class_names": names, "num_classes": len(names)}}, path)
    loaded = rfdetr.from_checkpoint(path, device="cpu")

    def oracle(image: Path) -> Rows:
        found = loaded.predict(Image.open(image).convert("RGB"), threshold=CONFIDENCE)
        parts = (found.data["class_name"], found.confidence.tolist(), found.xyxy.tolist())
        return [[name, score, *box] for name, score, box in zip(*parts, strict=True)]

    return path, oracle


def transformers_case(prefix: str, folder: Path, images: list[Path], _: Path) -> Made:
    """DETR has its trained weights, and the others have random ones."""
    import transformers as hf

    made = getattr(hf, f"{prefix}ImageProcessorPil")(size=_DETR_SIZE)
    if prefix == "Detr":
        model = hf.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    else:
        small = hf.ResNetConfig(depths=[1] * 4, out_features=["stage2", "stage3", "stage4"])
        config = getattr(hf, f"{prefix}Config")(
            num_labels=5, backbone_config=small, encoder_layers=1, decoder_layers=2
        )
        model = getattr(hf, f"{prefix}ForObjectDetection")(config)
        heads = getattr(model, "class_embed", None) or [model.class_labels_classifier]
        spread_scores(model, heads, images, _DETR_SIZE["shortest_edge"], -5)
        # Scores depend on the input's shape, so the best few are raised on a real one.
        sample = made(Image.open(images[0]), return_tensors="pt")
        heads[-1].bias.data -= model.eval()(**sample).logits.detach().quantile(0.98)
    model.save_pretrained(path := folder / "checkpoint-100")
    made.save_pretrained(path)
    processor = getattr(hf, f"{prefix}ImageProcessorPil").from_pretrained(path)
    loaded = hf.AutoModelForObjectDetection.from_pretrained(path)

    def oracle(file: Path) -> Rows:
        image = Image.open(file).convert("RGB")
        with torch.no_grad():
            outputs = loaded(**processor(image, return_tensors="pt"))
        # By default it keeps only the best 100, and random weights give more.
        every = {} if prefix == "Detr" else {"top_k": loaded.config.num_queries}
        sizes = [image.size[::-1]]
        (found,) = processor.post_process_object_detection(outputs, CONFIDENCE, sizes, **every)
        parts = (found[key].tolist() for key in ("labels", "scores", "boxes"))
        names = loaded.config.id2label
        return [[names[i], score, *box] for i, score, box in zip(*parts, strict=True)]

    return path, oracle


CASES: dict[str, Callable[[Path, list[Path], Path], Made]] = {
    "ultralytics": ultralytics_case,
    "ultralytics-rtdetr": ultralytics_rtdetr_case,
    "rfdetr": rfdetr_case,
    "detr": partial(transformers_case, "Detr"),
    "conditional-detr": partial(transformers_case, "ConditionalDetr"),
    "deformable-detr": partial(transformers_case, "DeformableDetr"),
}


def main(image_folder: str, trained: str, output: str, case: str) -> None:
    images = sorted(Path(image_folder).glob("*.jpg"))[:_IMAGES]
    (folder := Path(output, case).absolute()).mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    checkpoint, oracle = CASES[case](folder, images, Path(trained))
    expected = {str(image.resolve()): clipped(oracle(image), image) for image in images}
    (folder / "expected.json").write_text(json.dumps(expected))
    print(checkpoint)


if __name__ == "__main__":
    main(*sys.argv[1:])
