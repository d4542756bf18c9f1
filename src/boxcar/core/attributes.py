"""The attributes that second stages give each object, and the tensors that carry them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import OWN_TENSORS, SCORES_SUFFIX
from boxcar.core.whole_image import ATTRIBUTE_KEYS, IMAGE_LABEL

_MAX_PRINTED_NUMBERS = 4


class Attribute(NamedTuple):
    """One second stage's values, row for row with the boxes."""

    values: Array
    """[N] of `str`, or [N, D] for an embedding. Empty, or zeros, where it did not run."""
    scores: Array | None = None
    """[N]. None for an embedding."""

    def rows(self, index: Any) -> Attribute:
        return Attribute(self.values[index], None if self.scores is None else self.scores[index])

    def spread(self, rows: Array, count: int) -> Attribute:
        """An attribute of `count` rows, with these values at `rows` and the others empty."""
        if self.scores is None:
            whole = Attribute(np.zeros((count, self.values.shape[1]), np.float32))
        else:
            scores = np.zeros(count, np.float32)
            scores[rows] = self.scores
            whole = Attribute(np.full(count, "", object), scores)
        whole.values[rows] = self.values
        return whole

    def to_dict(self, row: int) -> dict[str, Any] | None:
        """One row's value for JSON, or None if it has none."""
        value = self.values[row]
        if self.scores is None:
            return {"value": value.astype(float).round(6).tolist()} if value.any() else None
        return {"value": value, "score": round(float(self.scores[row]), 6)} if value else None


def joined_attributes(parts: Sequence[Attribute]) -> Attribute:
    values, scores = zip(*parts, strict=True)
    return Attribute(np.concatenate(values), None if scores[0] is None else np.concatenate(scores))


def attribute_keys(outputs: Mapping[str, tuple[bool, int]]) -> dict[str, bool]:
    """The attributes among a model's outputs, each with whether it is text.

    For each output, `outputs` has whether it holds bytes, and its rank.
    """
    keys = {}
    for name, (is_bytes, rank) in sorted(outputs.items()):
        is_text = is_bytes and rank == 1 and name + SCORES_SUFFIX in outputs
        is_vector = not is_bytes and rank == 2
        if name not in OWN_TENSORS and (is_text or is_vector):
            keys[name] = is_text
    return keys


def attributes_in(tensors: Mapping[str, Array], rows: int) -> dict[str, Attribute]:
    """The attributes among a reply's tensors. A user's own model may have other tensors too."""
    kinds = {
        name: (values.dtype == object, values.ndim)
        for name, values in tensors.items()
        if values.shape[:1] == (rows,)
    }
    return {
        key: Attribute(texts_of(tensors[key]), np.array(tensors[key + SCORES_SUFFIX], np.float32))
        if is_text
        else Attribute(np.array(tensors[key], np.float32))
        for key, is_text in attribute_keys(kinds).items()
    }


def texts_of(tensor: Array) -> Array:
    return np.array([each.decode(errors="replace") for each in tensor], object)


def tensor_of(texts: Array) -> Array:
    return np.array([each.encode() for each in texts], object)


def texts_in(entry: Mapping[str, Any]) -> list[str]:
    """The attributes to print after the label of one detection or event, as JSON has it.

    They are its texts. The row of a whole image has its numbers too, and not its label again.
    """
    texts, label = [], entry.get("label")
    for key, each in entry.get("attributes", {}).items():
        value = each["value"]
        if "score" in each and (key, value) != (ATTRIBUTE_KEYS["classify"], label):
            texts.append(value)
        elif "score" not in each and label == IMAGE_LABEL:
            more = [f"... {len(value)} in all"] if len(value) > _MAX_PRINTED_NUMBERS else []
            numbers = (f"{number:.4g}" for number in value[:_MAX_PRINTED_NUMBERS])
            texts.append(f"{key}: {', '.join([*numbers, *more])}")
    return texts
