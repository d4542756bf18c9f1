"""A small OWL-ViT or OWLv2 with random weights, in a folder that transformers can load too."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers.pre_tokenizers import ByteLevel

SIDE, PATCH, WIDTH, TEXT_WIDTH, LAYERS, HEADS = 96, 16, 32, 24, 2, 2
MERGES = ["c a", "ca t</w>", "d o", "do g</w>", "h a", "ha t</w>"]
"""Each other letter is a token of its own, so a phrase may have 14."""


def write_owl(folder, model_type="owlvit", seed=0, **processor):
    folder.mkdir()
    signs = sorted(ByteLevel.alphabet())
    words = [merge.replace(" ", "") for merge in MERGES]
    tokens = [*signs, *(f"{each}</w>" for each in signs), *words]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES, ""]))
    save_file(_weights(model_type, len(tokens), seed), folder / "model.safetensors")

    def encoder(width):
        sizes = {"hidden_size": width, "intermediate_size": 2 * width}
        return sizes | {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS}

    name = {"owlvit": "OwlViT", "owlv2": "Owlv2"}[model_type]
    files = {
        "vocab": {token: number for number, token in enumerate(tokens)},
        "tokenizer_config": {
            "pad_token": "!",
            "model_max_length": 16,
            "tokenizer_class": "CLIPTokenizer",
        },
        "preprocessor_config": {
            "image_processor_type": f"{name}ImageProcessor",
            "size": {"height": SIDE, "width": SIDE},
            **processor,
        },
        "config": {
            "model_type": model_type,
            "architectures": [f"{name}ForObjectDetection"],
            "projection_dim": TEXT_WIDTH,
            "text_config": encoder(TEXT_WIDTH) | {"vocab_size": len(tokens)},
            "vision_config": encoder(WIDTH) | {"image_size": SIDE, "patch_size": PATCH},
        },
    }
    for file, content in files.items():
        (folder / f"{file}.json").write_text(json.dumps(content))
    return folder


def _weights(model_type, vocabulary, seed):
    random, weights = np.random.default_rng(seed), {}

    def add(name, *shape, spread=1.0, mean=0.0):
        weights[name] = np.asarray(random.normal(mean, spread, shape), np.float32)

    def linear(name, inputs, outputs, bias=0.0, gain=1.0):
        add(f"{name}.weight", outputs, inputs, spread=gain * inputs**-0.5)
        add(f"{name}.bias", outputs, spread=0.05, mean=bias)

    def norm(name, width):
        add(f"{name}.weight", width, spread=0.1, mean=1)
        add(f"{name}.bias", width, spread=0.1)

    text, vision = f"{model_type}.text_model", f"{model_type}.vision_model"
    for model, width in ((text, TEXT_WIDTH), (vision, WIDTH)):
        for layer in (f"{model}.encoder.layers.{number}" for number in range(LAYERS)):
            for projection in ("q", "k", "v", "out"):
                linear(f"{layer}.self_attn.{projection}_proj", width, width)
            linear(f"{layer}.mlp.fc1", width, 2 * width)
            linear(f"{layer}.mlp.fc2", 2 * width, width)
            norm(f"{layer}.layer_norm1", width)
            norm(f"{layer}.layer_norm2", width)
    add(f"{text}.embeddings.token_embedding.weight", vocabulary, TEXT_WIDTH)
    add(f"{text}.embeddings.position_embedding.weight", 16, TEXT_WIDTH)
    norm(f"{text}.final_layer_norm", TEXT_WIDTH)
    add(f"{vision}.embeddings.class_embedding", WIDTH)
    add(f"{vision}.embeddings.patch_embedding.weight", WIDTH, 3, PATCH, PATCH, spread=0.04)
    add(f"{vision}.embeddings.position_embedding.weight", 1 + (SIDE // PATCH) ** 2, WIDTH)
    for name in (f"{vision}.pre_layernorm", f"{vision}.post_layernorm", "layer_norm"):
        norm(name, WIDTH)
    add(f"{model_type}.logit_scale")
    add(f"{model_type}.text_projection.weight", TEXT_WIDTH, TEXT_WIDTH)
    add(f"{model_type}.visual_projection.weight", TEXT_WIDTH, WIDTH)
    linear("class_head.dense0", WIDTH, TEXT_WIDTH)
    linear("class_head.logit_shift", WIDTH, 1, bias=-0.3, gain=0.1)
    linear("class_head.logit_scale", WIDTH, 1, bias=3)
    heads = {"box_head": 4} | ({"objectness_head": 1} if model_type == "owlv2" else {})
    for head, outputs in heads.items():
        linear(f"{head}.dense0", WIDTH, WIDTH)
        linear(f"{head}.dense1", WIDTH, WIDTH)
        linear(f"{head}.dense2", WIDTH, outputs)
    return weights
