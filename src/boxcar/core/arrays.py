"""Names for the array types that cross modules."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Pixels: TypeAlias = NDArray[np.uint8]  # height, width, RGB
ChannelOrder = Literal["rgb", "bgr"]
Outputs = dict[str, Array]
"""A step's tensors, by name."""
