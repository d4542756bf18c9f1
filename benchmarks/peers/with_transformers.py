"""transformers' OWL-ViT behind LitServe. It runs in its own environment.

Usage: with_transformers MODEL PHRASES DTYPE THREADS CONFIDENCE PORT WORKERS MAX_BATCH

It encodes the phrases only once, which transformers' own `forward` does for every image.
"""

import io
import sys
from collections.abc import Callable
from functools import partial

from PIL import Image

from benchmarks.peers.jobs import IOU, MAX_DETECTIONS, Rows
from benchmarks.peers.lit_server import serve


def load(
    name: str, phrases: list[str], dtype: str, threads: int, confidence: float
) -> Callable[[list[bytes]], list[Rows]]:
    import torch
    from torchvision.ops import batched_nms, box_convert
    from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    processor = AutoProcessor.from_pretrained(name)
    model = AutoModelForZeroShotObjectDetection.from_pretrained(name).eval()
    text = model.owlvit.get_text_features(**processor(text=[phrases], return_tensors="pt"))
    queries = text.pooler_output / text.pooler_output.norm(dim=1, keepdim=True)
    model.to(getattr(torch, dtype))

    def detect(images: list[bytes]) -> list[Rows]:
        pictures = [Image.open(io.BytesIO(each)).convert("RGB") for each in images]
        pixels = processor(images=pictures, return_tensors="pt").pixel_values
        with torch.inference_mode():
            grid = model.image_embedder(pixels.to(model.dtype))[0]
            features = grid.flatten(1, 2)
            wanted = queries.to(model.dtype).expand(len(images), -1, -1)
            logits = model.class_predictor(features, wanted)[0].float()
            middles = model.box_predictor(features, grid).float()
        found = []
        for picture, own, boxes in zip(pictures, logits, middles, strict=True):
            scores, ids = own.sigmoid().max(dim=1)
            size = torch.tensor(picture.size * 2)
            rows = torch.column_stack([box_convert(boxes, "cxcywh", "xyxy") * size, scores, ids])
            rows = rows[scores >= confidence]
            rows = rows[batched_nms(rows[:, :4], rows[:, 4], rows[:, 5], IOU)[:MAX_DETECTIONS]]
            rows[:, :4] = rows[:, :4].clamp(min=0).minimum(size)
            found.append(rows.tolist())
        return found

    return detect


def main(name: str, phrases: str, dtype: str, threads: str, confidence: str, *served: str) -> None:
    arguments = (name, phrases.split(","), dtype, int(threads), float(confidence))
    serve(partial(load, *arguments), *map(int, served))


if __name__ == "__main__":
    main(*sys.argv[1:])
