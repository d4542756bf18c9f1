"""Made-up latencies, as the probe's check gets them."""

import numpy as np

from boxcar.measure.probe.layers import BLANK_CHAIN, BLANK_MODEL, ECHO, LIVE

TYPICAL = {ECHO: 0.03, LIVE: 0.05, BLANK_MODEL: 0.2, BLANK_CHAIN: 0.4}


def rounds(seed, machine=1.0, noise=0.1, count=40, **added):
    """A machine whose speed drifts from round to round, and layers with noise of their own."""
    random = np.random.default_rng(seed)
    drift = machine * random.lognormal(0, 0.4, count)
    return {
        name: (ms + added.get(name, 0)) * drift * random.lognormal(0, noise, count)
        for name, ms in TYPICAL.items()
    }
