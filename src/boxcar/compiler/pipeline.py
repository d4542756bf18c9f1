"""Which passes run, and in what order."""

from collections.abc import Sequence

import onnx_ir as ir

from boxcar.compiler.passes.base import Pass
from boxcar.compiler.passes.chain_pools import ChainPools
from boxcar.compiler.passes.fold_upsampling import FoldUpsampling
from boxcar.compiler.passes.narrow_slices import NarrowSlices
from boxcar.compiler.passes.split_convolutions import SplitConvolutions
from boxcar.compiler.passes.upsample_last import UpsampleLast
from boxcar.graph.tidy import tidy

# For every device, before the tail is written. `FoldInput` follows the tail.
SHORTCUTS: Sequence[Pass] = (ChainPools(), NarrowSlices())

# For a CPU, before the backend's own passes and `LazyBoxes`. Splits go first, as their parts may
# then be convolutions of something upsampled.
FEWER_COPIES: Sequence[Pass] = (SplitConvolutions(), UpsampleLast(), FoldUpsampling())


def edited(model: ir.Model, passes: Sequence[Pass]) -> ir.Model | None:
    """A copy with the passes applied in turn. None if they all left it as it was."""
    copy, changed = model.clone(), False
    for each in passes:
        if each(copy).modified:
            tidy(copy)
            changed = True
    return copy if changed else None
