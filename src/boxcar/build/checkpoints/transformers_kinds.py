"""Which kind of model a transformers `config.json` describes, and refusing the other kinds."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from boxcar.build.checkpoints.exporters import TRANSFORMERS, Exporter
from boxcar.core.errors import ModelError
from boxcar.core.text_file import read_text

Config = Mapping[str, Any]

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_POOLED = (
    *("Dinov2Model", "Dinov2WithRegistersModel", "DINOv3ViTModel", "DINOv3ConvNextModel"),
    *("BitModel", "ConvNextModel", "ConvNextV2Model", "RegNetModel", "ResNetModel"),
    *("MobileNetV1Model", "MobileNetV2Model", "SwinModel", "Swinv2Model", "SiglipVisionModel"),
)
# Each backbone's embedding, as its makers define it. The values are the export script's kinds.
_BACKBONES = {
    **dict.fromkeys(_POOLED, "pooled"),
    "ViTModel": "class-token",  # its pooler is no part of the classifier, and is often untrained
    "CLIPVisionModelWithProjection": "projected",
    **dict.fromkeys(("CLIPModel", "SiglipModel"), "image-features"),
}
_OTHER_KINDS = {
    "DepthEstimation": "a depth model",
    "SemanticSegmentation": "a semantic segmentation model",
    "Segmentation": "a segmentation model of transformers",
    "ObjectDetection": "a detector with text prompts other than OWL-ViT and OWLv2",
    "CTC|Audio|Speech|Whisper": "a speech model",
    "Generation|CausalLM|LMHead|EncoderDecoder": "a model that generates text",
    "MaskedLM|SequenceClassification|TokenClassification|QuestionAnswering": "a text model",
}
_EXPORT_IT = "export it to ONNX yourself, and pass that file"


def config_in(folder: Path, where: str) -> Config:
    """The folder's `config.json`. `where` names the model in errors."""
    try:
        config = json.loads(read_text(folder / "config.json"))
    except json.JSONDecodeError as error:
        raise ModelError(f"The config.json of {where} is not valid JSON ({error}).") from error
    return config if isinstance(config, dict) else {}


def transformers_exporter(config: Config, files: Collection[str], where: str) -> Exporter:
    """The exporter for a folder with this config and these files. It needs none of the weights."""
    if config.get("auto_map"):
        raise ModelError(
            f"{where} needs its author's own code (`auto_map` in its config.json), which boxcar "
            f"never runs. If you trust that code, {_EXPORT_IT}."
        )
    if "pretrained_cfg" in config:  # timm's, which holds the recipe too
        has_classes = config.get("num_classes", config.get("num_labels")) != 0
        return TRANSFORMERS._replace(arguments=("classifier" if has_classes else "pooled",))
    if not config.get("model_type"):
        raise ModelError(
            f"The config.json of {where} is not one of transformers or timm. With the code that "
            f"trained the model, {_EXPORT_IT}."
        )
    kind = _kind_of(config, where)
    if not any(name in files for name in PROCESSOR_FILES):
        raise ModelError(
            f"{where} has no {PROCESSOR_FILES[0]}, so nothing says how it takes an image. Save "
            "its image processor in one folder with the model, and pass that folder."
        )
    return TRANSFORMERS._replace(arguments=(kind,))


def _kind_of(config: Config, where: str) -> str:
    names = config.get("architectures")
    name = str(names[0]) if names and isinstance(names, list) else ""
    if name.endswith("ObjectDetection") and "text_config" not in config:
        return "detector"
    if name in _BACKBONES:
        return _BACKBONES[name]
    is_text = "vocab_size" in config and "image_size" not in config
    if "ForImageClassification" in name or not (name or is_text):
        return "classifier"  # without a name, the export fails unless it has a classifier's weights
    kinds = (kind for pattern, kind in _OTHER_KINDS.items() if re.search(pattern, name))
    if kind := next(kinds, "a text model" if is_text else None):
        raise ModelError(
            f"{where} is {kind} ({name or config['model_type']}), and boxcar does not serve that "
            "kind. See docs/models.md for the kinds that it does."
        )
    raise ModelError(
        f"{where} is a {name}, which is no detector or classifier, and boxcar knows of no "
        f"embedding that its makers define. If it has one that you want, {_EXPORT_IT}."
    )
