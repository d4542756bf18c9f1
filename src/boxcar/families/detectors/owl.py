"""OWL-ViT and OWLv2, which find what a phrase names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.errors import ModelError
from boxcar.families.detectors.queries import in_levels
from boxcar.families.family import Family, Open, Recipe
from boxcar.families.overrides import EncodedPhrases
from boxcar.families.tail import Tail

MODEL_TYPES = ("owlvit", "owlv2")
BOXES, EMBEDDINGS, SHIFT, SCALE = "pred_boxes", "class_embeds", "logit_shift", "logit_scale"

_EPSILON = 1e-6
_CLIP_MEAN, _CLIP_STD = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
_BILINEAR, _BICUBIC = 2, 3  # Pillow's numbers


class Owl(Family):
    """Each patch of the image has a box, and an embedding to compare with a phrase's vector.

    The graph scores the phrases that the build knows, so it is checked as any detector is. A row's
    own columns then let the last step score a request's phrases in their place. Every row is kept,
    as any of them may match those.
    """

    name = "owl"
    nms = True
    confidence = 0.1  # as in transformers
    score_power = 0.4

    def fits(self) -> bool:
        return self.export.overrides.phrases is not None

    def evidence(self) -> list[str]:
        return ["it gives a box and an embedding for each patch, and has a text encoder"]

    @property
    def phrases(self) -> EncodedPhrases:
        assert self.export.overrides.phrases is not None
        return self.export.overrides.phrases

    def classes(self) -> int:
        return len(self.phrases.labels)

    def own_columns(self) -> int:
        return 0 if self.export.overrides.fixed_phrases else self.phrases.vectors.shape[1] + 1

    def left_open(self) -> set[Open]:
        return set()

    def recipe(self) -> Recipe:
        export, pads = self.export, self.export.config.get("model_type") == "owlv2"
        stored, size = export.preprocessor, (export.width, export.height)
        _check_is_usual(stored, pads, export.width)
        mean = in_levels(stored.get("image_mean") or _CLIP_MEAN)
        std = in_levels(stored.get("image_std") or _CLIP_STD)
        if pads:
            return Recipe("pad-first", size, antialias=True, mean=mean, std=std, padding=0)
        return Recipe("stretch", size, antialias=True, cubic=True, mean=mean, std=std)

    def write_tail(self, tail: Tail) -> Value:
        g, patches = tail.graph, self.export.outputs[BOXES].shape[1]
        boxes, embeddings, shift, scale = map(tail.output, (BOXES, EMBEDDINGS, SHIFT, SCALE))
        lengths = g.op("Sqrt", g.reduce("Sum", g.op("Mul", embeddings, embeddings), 2))
        gain = g.op("Div", scale, g.op("Add", g.unsqueeze(lengths, 2), _EPSILON))
        bias = g.op("Mul", shift, scale)
        # The product comes first, so that a lower precision ends before the lengths.
        products = g.op("MatMul", embeddings, np.ascontiguousarray(self.phrases.vectors.T))
        logits = g.op("Add", g.op("Mul", products, gain), bias)
        best = g.reduce("Max", logits, 2)

        middles, halves = g.slice(boxes, 0, 2), g.op("Mul", g.slice(boxes, 2, 4), 0.5)
        corners = g.concat(g.op("Sub", middles, halves), g.op("Add", middles, halves))
        in_pixels = g.op("Mul", corners, g.to_float(g.concat(tail.size, tail.size)))
        class_ids = g.op("ArgMax", logits, axis=2, keepdims=0)
        rows = tail.joined(in_pixels, g.op("Sigmoid", best), class_ids)
        if self.own_columns():
            rows = g.concat(rows, g.op("Mul", embeddings, gain), bias)
        tail.candidates = patches
        return tail.rows_at(rows, g.top_k(best, patches)[1], 6 + self.own_columns())

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        boxes, embeddings, shift, scale = (outputs[k][0] for k in (BOXES, EMBEDDINGS, SHIFT, SCALE))
        unit = embeddings / (np.linalg.norm(embeddings, axis=1, keepdims=True) + _EPSILON)
        logits = (unit @ self.phrases.vectors.T + shift) * scale
        scores = np.exp(-np.logaddexp(0, -logits.max(axis=1)))
        middles, halves = boxes[:, :2], boxes[:, 2:] / 2
        corners = np.hstack([middles - halves, middles + halves]) * ((width, height) * 2)
        own = [unit * scale, shift * scale] if self.own_columns() else []
        return np.column_stack([corners, scores, logits.argmax(axis=1), *own])


def _check_is_usual(stored: Mapping[str, Any], pads: bool, side: int) -> None:
    """Refuses a processor that does more or less than the published ones."""
    usual: dict[str, list[object]] = {
        "do_resize": [True],
        "do_rescale": [True],
        "rescale_factor": [1 / 255],
        "do_normalize": [True],
        "do_center_crop": [False],
        "do_pad": [pads],
        "resample": [_BILINEAR if pads else _BICUBIC],
        "size": [side, [side, side], {"height": side, "width": side}],
    }
    for key, values in usual.items():
        if stored.get(key) not in (None, *values):
            raise ModelError(
                f"its processor has {key}: {stored[key]}, and boxcar follows only {values[-1]} for "
                "this model. Save the processor that it was trained with beside it."
            )
