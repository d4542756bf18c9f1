"""Rounding a convolution's weights so that its outputs, and not its weights, move least.

Neighbouring pixels and channels are strongly correlated, so the error of one rounded weight can
be taken up by those not yet rounded, and the mean error by the bias. This is the method of GPTQ
(Frantar et al., 2022). Plain rounding alone makes some small detectors find nothing.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from boxcar.core.arrays import Array

_SAMPLES = 256  # sampled in each image
_DAMPING = 0.01
_BLOCK = 64


class ConvInputs:
    """The mean and covariance of what one convolution's filters see."""

    def __init__(self, attributes: Mapping[str, Any], kernel: tuple[int, ...]) -> None:
        top, left, bottom, right = attributes.get("pads", [0] * 4)
        self._padding = ((0, 0), (top, bottom), (left, right))
        self._groups: int = attributes.get("group", 1)
        self._dilations = attributes.get("dilations", [1, 1])
        self._strides = attributes.get("strides", [1, 1])
        self._span = tuple((k - 1) * d + 1 for k, d in zip(kernel, self._dilations, strict=True))
        self._random = np.random.default_rng(0)
        self._count = 0
        self._origin: Array = np.zeros(0)
        self._sums: Array = np.zeros(())
        self._products: Array = np.zeros((), np.float32)

    def add(self, features: Array) -> None:
        """`features` is [channels, height, width]."""
        windows = sliding_window_view(np.pad(features, self._padding), (1, *self._span))[:, :, :, 0]
        (step_y, step_x), (gap_y, gap_x) = self._strides, self._dilations
        windows = windows[:, ::step_y, ::step_x, ::gap_y, ::gap_x]
        rows, columns = (self._random.integers(side, size=_SAMPLES) for side in windows.shape[1:3])
        patches = np.moveaxis(windows[:, rows, columns], 1, -1).reshape(self._groups, -1, _SAMPLES)
        if not self._count:  # sums about a rough mean keep float32 exact enough
            self._origin = patches.mean(axis=2, keepdims=True)
        patches = (patches - self._origin).astype(np.float32)
        self._count += _SAMPLES
        self._sums = self._sums + patches.sum(axis=2, keepdims=True)
        self._products = self._products + patches @ patches.swapaxes(1, 2)

    def round(self, weights: Array, scales: Array, limit: int) -> tuple[Array, Array]:
        """Rounds the weights to whole multiples of `scales`, within ±`limit`.

        Returns those multiples, and what to add to each filter's bias.
        """
        shift = self._sums / self._count
        covariance = self._products.astype(float) / self._count - shift @ shift.swapaxes(1, 2)
        size = covariance.shape[1]
        spread = np.einsum("gii->g", covariance) / size
        covariance += np.eye(size) * (_DAMPING * spread + 1e-12)[:, None, None]
        exact = (weights.reshape(len(weights), -1) / scales.reshape(-1, 1)).astype(float)
        exact = exact.reshape(self._groups, -1, size)
        rounded = _rounded(exact, covariance, limit)
        lost = ((exact - rounded) @ (self._origin + shift)).ravel() * scales
        return rounded.reshape(weights.shape).astype(np.int8), lost.astype(np.float32)


def _rounded(exact: Array, covariance: Array, limit: int) -> Array:
    """Rounds [groups, filters, inputs] column by column, and passes each error on to the rest."""
    carry = np.linalg.cholesky(np.linalg.inv(covariance)).swapaxes(1, 2)
    carry /= np.einsum("gii->gi", carry)[..., None].copy()
    values, size = exact.copy(), exact.shape[2]
    for start in range(0, size, _BLOCK):
        stop = min(start + _BLOCK, size)
        errors = np.empty_like(values[..., start:stop])
        for column in range(start, stop):
            whole = values[..., column].round().clip(-limit, limit)
            errors[..., column - start] = error = values[..., column] - whole
            values[..., column:stop] -= error[..., None] * carry[:, None, column, column:stop]
            values[..., column] = whole
        values[..., stop:] -= errors @ carry[:, start:stop, stop:]
    return values
