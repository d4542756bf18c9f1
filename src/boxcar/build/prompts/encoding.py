"""Encoding phrases in a build, which checks a detector's graph on them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from boxcar.build.coco import COCO_80
from boxcar.build.settings import BuildSettings
from boxcar.core.candidates import Candidates
from boxcar.core.cores import usable_cores
from boxcar.core.errors import ModelError, RequestError, SettingError
from boxcar.core.options import folded
from boxcar.core.phrases import Phrases, phrases_in
from boxcar.families.detectors.owl import EMBEDDINGS, SHIFT
from boxcar.families.overrides import EncodedPhrases, Overrides
from boxcar.steps.text_encoder import TextEncoder, Tokens, scored

TEXT_ENCODER_FILE = "text_encoder.onnx"


def text_encoder_of(path: Path, model: ir.Model) -> Path | None:
    """The text encoder beside a detector that takes prompts. None for any other model."""
    if not {EMBEDDINGS, SHIFT} <= {value.name for value in model.graph.outputs}:
        return None
    if not (encoder := path.with_name(TEXT_ENCODER_FILE)).is_file():
        raise ModelError(f"{TEXT_ENCODER_FILE} is not beside it. Pass its transformers folder.")
    return encoder


def with_phrases(overrides: Overrides, graph: Path, settings: BuildSettings) -> Overrides:
    """Adds the phrases that the graph scores by itself.

    Where requests give the phrases, these serve only the build's checks. COCO's names are then
    among them, so that any photo has something to find.
    """
    if settings.labels is not None:
        raise SettingError("It takes text prompts. Give --classes in place of --labels.", "labels")
    own = default_phrases(settings.classes)
    if overrides.fixed_phrases and not own:
        raise SettingError("It takes text prompts. Add what it is to find, as `classes`.", "model")
    if settings.annotations and not own:
        raise SettingError(
            "It has no phrases to score on --annotations. Give --classes too.", "annotations"
        )
    known = set(map(folded, own))
    others = () if overrides.fixed_phrases else [n for n in COCO_80 if folded(n) not in known]
    encoder = TextEncoder(graph, usable_cores())
    vectors = encoder([*tokens_of(own, encoder), *map(encoder.tokens, others)])
    labels = tuple(own) if overrides.fixed_phrases else own
    return replace(overrides, phrases=EncodedPhrases(labels, vectors))


def scoring_of(phrases: Sequence[str], graph: Path) -> Callable[[Candidates], Candidates]:
    """Scores a built graph's candidates for these phrases alone, as the last step does."""
    encoder = TextEncoder(graph, usable_cores())
    vectors = encoder(tokens_of(phrases, encoder))
    return lambda found: Candidates(scored(found.rows, vectors))


def default_phrases(classes: str | None) -> Phrases:
    try:
        return phrases_in(classes or "")
    except RequestError as error:
        raise SettingError(str(error), "classes") from error


def tokens_of(defaults: Sequence[str], encoder: TextEncoder) -> list[Tokens]:
    """Raises `SettingError` for a default phrase that every request would fail on."""
    try:
        return list(map(encoder.tokens, defaults))
    except RequestError as error:
        raise SettingError(str(error), "classes") from error
