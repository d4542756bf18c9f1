"""Run in the makers' environment: what transformers, timm and Ultralytics feed a classifier.

Usage: classifiers.py FOLDER. It reads the folder's pictures, and writes `cases.pickle` there.
"""

import json
import pickle
import sys
import tempfile
from pathlib import Path

import timm
import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
from ultralytics.data.augment import classify_transforms

# Each is tried on every processor, on top of its defaults.
CHANGES = (
    {},
    {"size": 96, "crop_size": 80},
    {"size": 97, "crop_size": 80, "do_center_crop": True, "resample": 0},
    {"size": 64, "crop_size": 75, "do_center_crop": True, "resample": 2},
    {"size": {"height": 96, "width": 64}, "do_center_crop": False},
    {"do_normalize": False},
    {"do_rescale": False},
    {"do_rescale": False, "do_normalize": False},
    {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6], "rescale_factor": 1 / 127.5},
)
OWN_CHANGES = {
    "convnext": [{"size": 224}, {"size": 224, "crop_pct": 0.95}],
    "efficientnet": [{"include_top": False}, {"rescale_offset": True, "rescale_factor": 1 / 127.5}],
    "mobilevit": [{"do_flip_channel_order": False}, {"size": 288, "crop_size": 256}],
    "poolformer": [{"crop_pct": 0.95}],
}
TIMM = [
    {"input_size": [3, *size], "crop_mode": mode, **more}
    for size in ((96, 96), (128, 64))
    for mode in ("center", "squash", "border")
    for more in ({}, {"crop_pct": 1.0, "interpolation": "bilinear"}, {"crop_pct": 1.15})
]


def of_transformers(pictures):
    for model_type in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES:
        names = IMAGE_PROCESSOR_MAPPING_NAMES.get(model_type)
        if not names or model_type == "timm_wrapper":  # its file is timm's config
            continue
        kind = getattr(transformers, names["torchvision"])
        named = {"image_processor_type": kind.__name__}
        files = [json.loads(kind().to_json_string()), {"do_resize": True}]
        files += [named | each for each in (*CHANGES, *OWN_CHANGES.get(model_type, ()))]
        for file in files:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "preprocessor_config.json").write_text(json.dumps(file))
                try:
                    processor = kind.from_pretrained(folder)
                    fed = [processor(each, return_tensors="np") for each in pictures]
                    tensors = [each["pixel_values"][0] for each in fed]
                except (ValueError, KeyError, TypeError, AttributeError):
                    tensors = None
            yield "transformers", {"model_type": model_type}, file, tensors


def of_timm(pictures):
    named = ("resnet18.a1_in1k", "convnext_base.fb_in22k_ft_in1k_384", "vit_base_patch16_224")
    own = [timm.get_pretrained_cfg(name).to_dict(remove_source=True) for name in named]
    for config in json.loads(json.dumps([*own, *TIMM])):
        transform = timm.data.create_transform(**timm.data.resolve_data_config({}, config))
        yield "timm", {"pretrained_cfg": config}, {}, [transform(p).numpy() for p in pictures]


def of_ultralytics(pictures):
    for size in ((224, 224), (128, 64)):
        transform = classify_transforms(size)
        yield "ultralytics", {"imgsz": size}, {}, [transform(p).numpy() for p in pictures]


def main(folder):
    pictures = [Image.open(each) for each in sorted(folder.glob("*.png"))]
    with (folder / "cases.pickle").open("wb") as file:
        for maker in (of_transformers, of_timm, of_ultralytics):
            for *case, tensors in maker(pictures):
                # Every fifth row and column shows any shift, and keeps the file small.
                planes = tensors and [
                    (t.shape, t[..., ::5, ::5].tolist())
                    for t in tensors
                    if t.ndim == 3 and t.size < 2**20
                ]
                pickle.dump((*case, planes), file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
