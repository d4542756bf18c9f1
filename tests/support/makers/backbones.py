"""Saves small random backbones, exports each, and prints how far it is from transformers.

Usage: backbones.py FOLDER SCRIPT KINDS. KINDS is JSON, with each class's kind for the script.
It is one process, as importing transformers takes longer than all the exports.
"""

import json
import runpy
import sys
from pathlib import Path

import torch
import transformers

VIT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 32}
TOWERS = {"vision_config": VIT, "text_config": VIT | {"vocab_size": 9}}
STAGES = {"hidden_sizes": [32, 32, 32, 32], "depths": [1, 1, 1, 1]}
SWIN = {"embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2]}
THIN = {"depth_multiplier": 0.25}
CONFIGS = {
    "CLIP": TOWERS,
    "CLIPVisionWithProjection": VIT,
    "Siglip": TOWERS,
    **dict.fromkeys(("Dinov2", "Dinov2WithRegisters"), VIT | {"image_size": 512}),
    **dict.fromkeys(("DINOv3ViT", "SiglipVision", "ViT"), VIT),
    **dict.fromkeys(("DINOv3ConvNext", "ConvNext", "ConvNextV2", "ResNet"), STAGES),
    "Bit": STAGES | {"num_groups": 4},
    "RegNet": STAGES | {"groups_width": 8},
    **dict.fromkeys(("MobileNetV1", "MobileNetV2"), THIN),
    **dict.fromkeys(("Swin", "Swinv2"), SWIN),
}


def theirs(model, pixels):
    """The embedding, by another route than the script's where transformers has one."""
    name = type(model).__name__
    if name in ("CLIPModel", "SiglipModel"):
        return model(input_ids=torch.ones(1, 2, dtype=int), pixel_values=pixels).image_embeds
    found = model(pixels)
    if name == "ViTModel":
        return found.last_hidden_state[:, 0]
    return found.get("image_embeds", found.get("pooler_output")).flatten(1)


def main(root, script, kinds):
    import onnxruntime  # after torch, which may need a newer C++ library than this one loads

    export, errors = runpy.run_path(script)["main"], {}
    for name, kind in json.loads(kinds).items():
        torch.manual_seed(0)
        maker, folder = getattr(transformers, name), Path(root, name)
        config = maker.config_class(**CONFIGS[name.replace("Model", "")])
        extra = {"add_pooling_layer": False} if name == "ViTModel" else {}  # as DINO is saved
        model = maker(config, **extra)
        pixels = torch.randn(3, 3, 224, 224)
        for module in model.modules():  # or a random network's values all fade to 0
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
        with torch.no_grad():
            theirs(model.train(), pixels)
            model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="100KB")
            model = maker.from_pretrained(folder, dtype=torch.float32, **extra)
            expected = theirs(model, pixels)
        transformers.ViTImageProcessor().save_pretrained(folder)
        (graph := folder / "export/model.onnx").parent.mkdir()
        export(str(folder), str(graph), kind)
        (ours,) = onnxruntime.InferenceSession(graph).run(None, {"pixel_values": pixels.numpy()})
        unit = torch.nn.functional.normalize
        errors[name] = float((unit(torch.tensor(ours)) - unit(expected)).abs().max())
    print(json.dumps(errors))


if __name__ == "__main__":
    main(*sys.argv[1:])
