import numpy as np

from boxcar.compiler.int8.rounding import ConvInputs
from boxcar.families.trial_picture import trial_picture


def test_rounding_beats_the_nearest_value_on_correlated_inputs():
    features = trial_picture(64, 64, 0).transpose(2, 0, 1).astype(np.float32)
    weights = np.random.default_rng(0).normal(size=(8, 3, 3, 3)).astype(np.float32)
    scales = np.abs(weights).max(axis=(1, 2, 3)) / 7
    seen = ConvInputs({}, (3, 3))
    for _ in range(8):
        seen.add(features)
    whole, shift = seen.round(weights, scales, 7)
    windows = np.lib.stride_tricks.sliding_window_view(features, (3, 3, 3)).reshape(-1, 27)

    def error(values, bias):
        lost = weights.reshape(8, -1) - values.reshape(8, -1) * scales[:, None]
        return np.abs(windows @ lost.T - bias).mean()

    assert error(whole, shift) < error((weights.T / scales).T.round(), 0) / 3
