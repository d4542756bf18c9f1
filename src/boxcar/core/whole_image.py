"""The names in the answer of a model that finds no objects, and is served by itself."""

from typing import Literal

ModelTask = Literal["detect", "classify", "read", "embed", "regress"]

ATTRIBUTE_KEYS = {"classify": "class", "read": "text", "embed": "embedding", "regress": "numbers"}
"""For each task whose model looks at the whole image, the key of the row's attribute."""
IMAGE_LABEL = "image"  # the row's label, for a model that has no classes
NO_CLASS_LABEL = "none"  # its label if no class of a multi-label classifier holds

# From the first step to the last, for a CTC reader, which may read an image in several parts.
LINE_PARTS = "boxcar_line_parts"  # their pixels, side by side
PART_PLACES = "boxcar_part_places"  # for each, its `Place` and then its width
