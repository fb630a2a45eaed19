"""Each kind of plan, ready for use, with counts to call it on."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

import flimfast as ff
from flimfast.decay.simulate import gaussian_decays, gaussian_irf
from flimfast.singlepixel.simulate import Instrument, glyph_scenes

BINS = 256
TIMING = ff.Timing(12.5 / BINS, 12.5)
KINDS = ("fit", "phasor", "tv", "net")


class Case(NamedTuple):
    plan: Any
    counts: np.ndarray
    batch: tuple[int, ...]
    map_names: tuple[str, ...]

    def allocate(self):
        return self.plan.allocate(self.batch)

    def maps(self, result):
        return np.stack([getattr(result, name) for name in self.map_names])


@cache
def case(kind, batch, threads=None):
    """A calibrated plan, with a `batch` of pixels or, for a reconstruction, of 32 x 32 scenes."""
    rng = np.random.default_rng(0)
    if kind in ("fit", "phasor"):
        decays = 1000 * gaussian_decays(np.linspace(0.5, 3, 251), TIMING, BINS) + 0.1
        samples = rng.poisson(decays).astype(np.uint16)
        counts = np.resize(samples, (*batch, BINS))
        make = ff.FitPlan if kind == "fit" else ff.PhasorPlan
        plan = make(TIMING, BINS, gaussian_irf(TIMING, BINS), threads=threads)
        plan.calibrate(samples)
        names = ("intensity", "mean_lifetime") if kind == "fit" else ("intensity", "g", "s")
        return Case(plan, counts, batch, names)
    instrument = Instrument(32, 512, BINS, TIMING)
    scenes = instrument.measure(*glyph_scenes(rng, 3), rng)
    counts = np.resize(scenes, (*batch, *scenes.shape[1:]))
    plan = ff.ReconstructPlan(
        TIMING, instrument.patterns, BINS, instrument.irf, kind, threads=threads
    )
    plan.calibrate(scenes[0])
    return Case(plan, counts, batch, ("intensity", "lifetime"))
