"""Simulated decays and tables with a known dose response."""

import numpy as np
import pandas as pd

import flimfast as ff
from flimfast.decay.simulate import gaussian_decays

ALGAE_TIMING = ff.Timing(0.008, period=13.168)


def algae_decays(count, seed=0):
    """Chlorophyll-like decays of 1,646 bins: two components, with the pulse's time jittering."""
    generator = np.random.default_rng(seed)
    kinds = min(count, 200)
    fast, slow = (
        gaussian_decays(generator.uniform(*ends, kinds), ALGAE_TIMING, 1646, 0.5, 0.12)
        for ends in ((0.08, 0.3), (0.7, 2.0))
    )
    share = generator.uniform(0.1, 0.9, (kinds, 1))
    shapes = [np.roll(s, generator.integers(-4, 5)) for s in share * fast + (1 - share) * slow]
    decays = np.empty((count, 1646), np.uint32)
    for row, decay in enumerate(decays):
        photons = 10 ** generator.uniform(6, 7.3)
        decay[:] = generator.poisson(photons * (shapes[row % kinds] + 1e-4))
    return decays


def dose_table(rows=60, seed=0, noise=2.0):
    """Features that follow a dose, beside an identifier that gives the dose away."""
    generator = np.random.default_rng(seed)
    dose = np.sort(generator.uniform(1, 100, rows))
    return pd.DataFrame(
        {
            "sample_id": np.arange(rows),
            "dose": dose,
            "counts_avg": generator.lognormal(7, 0.3, rows),
            "fit_rate": 1 + (dose + generator.normal(0, noise, rows)) / 50,
            "fit_const": generator.normal(500, 50, rows),
        }
    )
