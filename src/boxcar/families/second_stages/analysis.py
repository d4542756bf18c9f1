"""Working out how to feed and read a second stage, whose tasks the user names.

Its recipe comes from a file beside it, from a test, or from the user. Otherwise it is refused.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from boxcar.core.errors import ModelError, about_setting
from boxcar.families.analysis import Analysis, assumed_of
from boxcar.families.dense_maps import dense_map_refusal
from boxcar.families.export import Export, outputs_text
from boxcar.families.family import Recipe
from boxcar.families.inputs import Inputs
from boxcar.families.loaded import Loaded
from boxcar.families.overrides import Overrides
from boxcar.families.photos.built_in import built_in_photos, fitted, pictures_for
from boxcar.families.photos.verdict import Verdict
from boxcar.families.reading import Reading
from boxcar.families.second_stages.classify import Classifier
from boxcar.families.second_stages.face_trial import face_recipe
from boxcar.families.second_stages.heads import Heads
from boxcar.families.second_stages.kind import HeadSettings, Kind
from boxcar.families.second_stages.processors import Stated, stated_recipe
from boxcar.families.second_stages.read import Reader
from boxcar.families.second_stages.reader_trial import choose_form_and_recipe
from boxcar.families.second_stages.registry import KINDS
from boxcar.families.second_stages.vectors import Embedding
from boxcar.families.usual_recipes import FOR_CROPS, suggestions
from boxcar.vision.crops import FACE_SIZE

_USUAL_SIZES = ((224, 224), (192, 48), FACE_SIZE)
_SIZES_OF_LINES = ((320, 48), (320, 32), (320, 64))


def analyse_heads(
    heads: Sequence[HeadSettings], path: Path, model: ir.Model, overrides: Overrides
) -> Analysis:
    loaded = _loaded(heads, path, model, overrides)
    stated = _stated(heads, loaded)
    if stated and not loaded.known_size:
        loaded.export = loaded.tried_at(loaded.export, stated.recipe.size)
    kinds = [_kind_for(each, loaded.export) for each in heads]
    recipe, source = _recipe_for(kinds, loaded, stated)
    family = Heads(kinds, source)
    reading = Reading.of(family, recipe, loaded.inputs, overrides)
    # Only a lone CTC reader gains from an input that is as wide as its line.
    first = kinds[0]
    is_ctc = len(kinds) == 1 and isinstance(first, Reader) and first.form.decoding == "ctc"
    follows_line = reading.recipe.resize == "line" and is_ctc
    is_fixed = bool(loaded.inputs.fixed_sides[0]) or not follows_line
    family.export = replace(family.export, fixed_size=is_fixed)
    for classifier in (each for each in kinds if isinstance(each, Classifier)):
        crops = (fitted(photo, reading.resize) for photo in built_in_photos())
        feeds = (loaded.inputs.feed(crop, reading.recipe) for crop in crops)
        classifier.infer_activation(map(loaded.session.run, feeds))
    assumed = assumed_of(family.left_open(), loaded)
    pictures = pictures_for(reading.resize, is_reader=any(isinstance(k, Reader) for k in kinds))
    return Analysis(model, loaded.session, loaded.inputs, Verdict(reading), assumed, pictures)


def _loaded(
    heads: Sequence[HeadSettings], path: Path, model: ir.Model, overrides: Overrides
) -> Loaded:
    width, height = Inputs.of(model).fixed_sides
    usual = _SIZES_OF_LINES if any(each.task == Reader.name for each in heads) else _USUAL_SIZES
    sizes = [(width or w, height or h) for w, h in usual]
    size = overrides.size or (sizes[0] if width or height else None)
    loaded = Loaded(path, model, replace(overrides, size=size), (), sizes)
    loaded.export = replace(loaded.export, overrides=overrides)
    return loaded


@about_setting("size")
def _stated(heads: Sequence[HeadSettings], loaded: Loaded) -> Stated | None:
    """The recipe that the model's metadata or the files beside it give, if any."""
    for dictionary in (each.dictionary for each in heads if each.dictionary):
        if dictionary.recipe:
            return Stated(dictionary.recipe, dictionary.source)
    export, inputs = loaded.export, loaded.inputs
    overrides = export.overrides
    try:
        stated = stated_recipe(export)
    except ModelError:
        has_levels = inputs.takes_bytes or (overrides.mean and overrides.std)
        if overrides.resize and (overrides.channel_order or inputs.is_grey) and has_levels:
            return None
        raise
    size = export.width, export.height
    # timm's recipe holds at any size. That of transformers gives one size only.
    is_for_one_size = stated and stated.source.startswith("preprocessor") and not overrides.size
    if stated and is_for_one_size and loaded.known_size and stated.recipe.size != size:
        raise ModelError(
            "the {} beside it makes inputs of {}x{}, but it takes {}x{}. If that file is another "
            "model's, move it away. If not, give the model's own --size.".format(
                stated.source, *stated.recipe.size, *size
            )
        )
    return stated


@about_setting("output")
def _kind_for(settings: HeadSettings, export: Export) -> Kind:
    kind, named = KINDS[settings.task], settings.output
    if named and named not in export.outputs:
        raise ModelError(f"--output must be one of {', '.join(export.outputs)}.")
    only = replace(export, outputs={named: export.outputs[named]}) if named else export
    fitting = kind.outputs_in(only)
    if len(fitting) == 1:
        return kind(export, settings, fitting[0])
    others = [name for name, other in KINDS.items() if other.outputs_in(only)]
    fix = f"Its task may be {', '.join(others)} or detect."
    if fitting:
        whose = "" if settings.is_alone else f" of {settings.key}"
        fix = f"Name one of {', '.join(fitting)} as the --output{whose}."
    elif refusal := dense_map_refusal(only):
        raise ModelError(refusal)
    raise ModelError(f"its outputs ({outputs_text(only)}) do not fit {settings.task}. {fix}")


def _recipe_for(
    kinds: list[Kind], loaded: Loaded, stated: Stated | None
) -> tuple[Recipe, str | None]:
    """The recipe before the entry's keys change it, and a clause that says where it comes from.

    Each reader among `kinds` is replaced by one in the form that its test chose.
    """
    overrides, inputs = loaded.export.overrides, loaded.inputs
    recipe, source = None, None
    if stated:
        recipe, source = stated.recipe, f"it is fed as {stated.source} says"
    for index, kind in enumerate(kinds):
        if isinstance(kind, Reader):
            attempt = choose_form_and_recipe(kind, loaded, recipe, is_alone=len(kinds) == 1)
            kinds[index], recipe = attempt.reader, attempt.recipe
            attempt.reader.is_tested = attempt.reads
            if attempt.reads:
                source = f"it reads {attempt.share:.0%} of the characters in texts drawn for it"
    embeddings = [each for each in kinds if isinstance(each, Embedding)]
    is_for_faces = (
        overrides.aligned_faces and (loaded.export.width, loaded.export.height) == FACE_SIZE
    )
    if not recipe and is_for_faces and embeddings:
        recipe = face_recipe(loaded, embeddings[0])
        if recipe:
            source = "fed as ArcFace's models are, it distinguishes a face from other things"
    if not (recipe or overrides.sets_recipe):
        raise ModelError(
            "nothing says how it is fed, and a wrong guess gives wrong answers with no "
            "sign. Give the recipe that it was trained with. The usual ones are:"
            + suggestions(FOR_CROPS, inputs)
        )
    # A reader's test cannot show the channel order, which may matter to the model's other heads.
    others = [each for each in kinds if not isinstance(each, Reader)]
    if 0 < len(others) < len(kinds) and not (stated or overrides.sets_recipe or inputs.is_grey):
        raise ModelError(
            f"nothing says in which order it takes its colours, and {others[0].settings.key} may "
            "depend on that. Add to its entry `channel_order: bgr`, if its makers read pictures "
            "with OpenCV, or else `channel_order: rgb`."
        )
    return recipe or kinds[0].usual, source
