"""The shipped Net-FLICS, and the instruments that it takes and refuses."""

from pathlib import Path

import numpy as np
import pytest

import flimfast as ff
from flimfast.decay.simulate import gaussian_irf
from flimfast.singlepixel import networks
from flimfast.singlepixel.simulate import PAPER_TIMING, Instrument, glyph_scenes

PAPER = Instrument()
INTENSITY, LIFETIME = glyph_scenes(np.random.default_rng(0), 3, peak=(200, 1600))
SHUFFLED = ff.Patterns(32, np.random.default_rng(0).permutation(PAPER.patterns.index))


def reconstruct(instrument, irf_known=True, jitter=0.0):
    counts = instrument.measure(INTENSITY, LIFETIME, np.random.default_rng(1), jitter)
    irf = instrument.irf if irf_known else None
    return ff.reconstruct(counts, instrument.timing, instrument.patterns, irf, "netflics")


def test_the_file_is_small():
    assert Path(networks.__file__).with_name("netflics.onnx").stat().st_size <= 12e6


@pytest.mark.parametrize(
    ("instrument", "options"),
    [
        (PAPER, {}),
        (PAPER, {"jitter": 0.2}),
        (PAPER, {"irf_known": False}),
        (Instrument(patterns=SHUFFLED), {}),
        (Instrument(irf=gaussian_irf(PAPER_TIMING, 256, centre=2.37)), {}),
    ],
    ids=["as trained", "jitter", "no IRF", "another order", "a later pulse"],
)
def test_it_reaches_the_papers_errors(instrument, options):
    result = reconstruct(instrument, **options)
    assert np.abs(result.intensity - INTENSITY).mean() < 9.48
    assert np.abs(np.nan_to_num(result.lifetime) - LIFETIME).mean() < 0.02


@pytest.mark.parametrize(
    ("instrument", "cause"),
    [
        (Instrument(patterns=400), "512 patterns"),
        (Instrument(patterns=ff.Patterns(32, np.arange(512))), "another choice"),
        (Instrument(bins=128), "256 bins"),
        (Instrument(timing=ff.Timing(0.0326, 12.5)), "256 bins of 0.04883"),
        (Instrument(timing=ff.Timing(12.5 / 256, 25.0)), "period is 12.5"),
        (Instrument(irf=gaussian_irf(PAPER_TIMING, 256, fwhm=0.4)), "another shape"),
    ],
)
def test_another_instrument_is_told_how_to_train(instrument, cause):
    with pytest.raises(ff.InputError, match=f"{cause}.*flimfast train netflics --size 32"):
        reconstruct(instrument)
