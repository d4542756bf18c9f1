"""Checking that an embedding of aligned faces takes its pixels as ArcFace's models do."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from boxcar.families.family import HALVES, RAW, Recipe
from boxcar.families.loaded import Loaded
from boxcar.families.photos.built_in import built_in_photos, stretched
from boxcar.families.second_stages.kind import Kind
from boxcar.steps.stage_values import unit_length
from boxcar.vision.crops import FACE_SIZE, aligned_face

# The five landmarks of the face in the first built-in photo.
_ASTRONAUT = np.array([(203, 101), (246, 104), (224, 126), (202, 141), (244, 144)], np.float32)
_MIN_MARGIN = 0.4


def face_recipe(loaded: Loaded, embedding: Kind) -> Recipe | None:
    """The one of InsightFace's two recipes that suits the model, if either does.

    They are RGB from -1 to 1, and from 0 to 255 for a graph that scales its input itself.
    With the right one, a face is like its darker mirror image, and unlike a cat or a cup.
    """
    person, *things = built_in_photos()
    face = aligned_face(person, _ASTRONAUT).pixels
    pictures = [face, face[:, ::-1] // 4 * 3, *(stretched(each, *FACE_SIZE) for each in things)]
    margins = {}
    for scale in (HALVES, RAW):
        recipe = loaded.inputs.suited(replace(scale, resize="stretch", size=FACE_SIZE))
        runs = (loaded.session.run(loaded.inputs.feed(each, recipe)) for each in pictures)
        first, *others = unit_length(np.array([embedding.first_in(each) for each in runs]))
        same, *different = np.array(others) @ first
        margins[recipe] = same - max(different)
    best = max(margins, key=margins.__getitem__)
    return best if margins[best] >= _MIN_MARGIN else None
