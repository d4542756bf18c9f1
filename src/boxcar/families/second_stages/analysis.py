"""Working out how to feed and read a model of which the user has named the task."""

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from boxcar.core.errors import ModelError
from boxcar.families.analysis import Analysis, assumed_of
from boxcar.families.export import outputs_text
from boxcar.families.inputs import Inputs
from boxcar.families.loaded import Loaded
from boxcar.families.overrides import Overrides
from boxcar.families.photos.built_in import pictures_for
from boxcar.families.photos.verdict import Verdict
from boxcar.families.reading import Reading
from boxcar.families.second_stages.registry import KINDS


def analyse_as(task: str, path: Path, model: ir.Model, overrides: Overrides) -> Analysis:
    kind, (width, height) = KINDS[task], Inputs.of(model).fixed_sides
    sizes = [(width or w, height or h) for w, h in (kind.usual.size, *kind.other_sizes)]
    size = overrides.size or (sizes[0] if width or height else None)
    overrides = replace(overrides, size=size, square=True)
    loaded = Loaded(path, model, overrides, (), sizes)
    if not (family := kind(loaded.export)).fits():
        others = [name for name, other in KINDS.items() if other(loaded.export).fits()]
        fix = f"Its task may be {' or '.join(others or ['detect'])}."
        if len(loaded.export.outputs) > 1:
            fix = "If one of them is the answer, name it as `output`."
        raise ModelError(f"its outputs ({outputs_text(loaded.export)}) do not fit {task}. {fix}")
    sized = loaded.at_own_size(family)
    reading = Reading.of(sized, sized.recipe(), loaded.inputs, overrides)
    assumed = assumed_of(sized.left_open(), loaded)
    return Analysis(
        model,
        loaded.session,
        loaded.inputs,
        Verdict(reading),
        assumed,
        pictures_for(reading.resize),
    )
