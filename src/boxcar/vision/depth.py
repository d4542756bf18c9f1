"""From samples of more than 8 bits to levels of 0 to 255."""

from typing import NamedTuple

import numpy as np

from boxcar.core.arrays import Array

_MEASURED_SAMPLES = 1_000_000
_OUTLIERS_PERCENT = 0.1  # hot and dead pixels must not set the range
_NO_DATA = -9999  # maps and elevation models mark their gaps with this, or with less
FLAT_SHARE = 0.25


class Window(NamedTuple):
    """The samples that become black and white."""

    black: float
    white: float

    def levels(self, samples: Array) -> Array:
        shifted = np.nan_to_num(samples.astype(np.float32) - np.float32(self.black))
        scaled = shifted.clip(0, self.white - self.black) * (255 / (self.white - self.black))
        return np.asarray(scaled.round(), np.uint8)


def window_for(samples: Array, stretch: bool) -> Window:
    """The full scale of the samples' type or, with `stretch`, the little of it that they use.

    Thermal cameras and 12-bit sensors use so little that scaling alone leaves a flat grey.
    """
    measured = samples.ravel()[:: 1 + samples.size // _MEASURED_SAMPLES]
    measured = measured[np.isfinite(measured) & (measured > _NO_DATA)]
    if not measured.size:
        return Window(0, 1)
    brightest = float(measured.max())
    if samples.dtype.kind == "f":
        full = next((top for top in (1, 255) if brightest <= top), max(65535, brightest))
    else:
        full = max(65535, brightest)
    if stretch:
        low, high = np.percentile(measured, (_OUTLIERS_PERCENT, 100 - _OUTLIERS_PERCENT)).tolist()
        if low < high and high - max(low, 0) < FLAT_SHARE * full:
            return Window(low, high)
    return Window(0, full)
