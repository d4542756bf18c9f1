"""Exports a folder that transformers saved, with its configs. No code in it runs."""

import sys
from pathlib import Path
from typing import Any

_PHOTO = (640, 480)
_HEADS = {
    "detector": ("AutoModelForObjectDetection", ["logits", "pred_boxes"]),
    "classifier": ("AutoModelForImageClassification", ["logits"]),
}


def embedding_of(model: Any, pixel_values: Any, kind: str) -> Any:
    if kind == "image-features":
        features = model.get_image_features(pixel_values=pixel_values)
        return getattr(features, "pooler_output", features)  # transformers 4 gives the tensor
    found = model(pixel_values=pixel_values)
    if kind == "class-token":
        return found.last_hidden_state[:, 0]
    return found.image_embeds if kind == "projected" else found.pooler_output.flatten(1)


def freeze_positions(embeddings: Any, sample: Any) -> None:
    """Makes DINOv2's position embeddings a constant, as torch cannot export their resize."""
    tokens = embeddings(sample)[:, embeddings.config.num_register_tokens :]
    resized = embeddings.interpolate_pos_encoding(tokens, *sample.shape[2:]).detach()
    embeddings.interpolate_pos_encoding = lambda *_: resized


def main(folder: str, graph: str, kind: str) -> None:
    import torch
    import transformers
    from PIL import Image

    safely = {"local_files_only": True, "trust_remote_code": False}
    # A config may name an attention kernel on the hub, which is code too.
    options: dict[str, Any] = {"attn_implementation": "eager", "output_loading_info": True}
    if any(Path(folder).glob("model.safetensors*")):
        options["use_safetensors"] = True
    if not transformers.__version__.startswith("4."):  # which loads all weights as FP32
        options["dtype"] = torch.float32
    if kind == "class-token":
        options["add_pooling_layer"] = False
    backbone = "CLIPVisionModelWithProjection" if kind == "projected" else "AutoModel"
    loader, outputs = _HEADS.get(kind, (backbone, ["embedding"]))
    model, loading = getattr(transformers, loader).from_pretrained(folder, **options, **safely)
    # transformers would leave them random. A mask token is used only in training.
    if missing := sorted(key for key in loading["missing_keys"] if "mask_token" not in key):
        raise ValueError(f"its weights have no {missing[0]}, which a {type(model).__name__} needs")
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **safely)

    class Ports(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, pixel_values: Any) -> tuple[Any, ...]:
            if kind not in _HEADS:
                return (embedding_of(self.model, pixel_values, kind),)
            found = self.model(pixel_values=pixel_values)
            return tuple(found[name] for name in outputs)

    sample = processor(Image.new("RGB", _PHOTO), return_tensors="pt")["pixel_values"]
    if model.config.model_type == "dinov2_with_registers":
        freeze_positions(model.base_model.embeddings, sample)
    keeps_shape = kind == "detector" and sample.shape[2] != sample.shape[3]
    axes = {0: "batch", **({2: "height", 3: "width"} if keeps_shape else {})}
    torch.onnx.export(
        Ports().eval(),
        (sample,),
        graph,
        input_names=["pixel_values"],
        output_names=outputs,
        dynamic_axes={"pixel_values": axes},
        opset_version=17,
        dynamo=False,
    )
    model.config.save_pretrained(Path(graph).parent)
    processor.save_pretrained(Path(graph).parent)


if __name__ == "__main__":
    main(*sys.argv[1:])
