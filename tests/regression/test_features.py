import numpy as np
import pandas as pd
import pytest

import flimfast as ff
from flimfast.decay.simulate import gaussian_decays, gaussian_irf
from flimfast.regression.columns import CURVE_FEATURES, LIFETIME_FEATURES
from tests.reference.features import paper_features
from tests.regression.scenes import ALGAE_TIMING, algae_decays

LIFETIME = "mean_lifetime_intensity_weighted_ns"
TIMING = ff.Timing(12.5 / 256, period=12.5)


def test_the_papers_features_agree_with_curve_fit(device):
    decays = algae_decays(12)
    table = ff.decay_features(decays, ALGAE_TIMING, lifetimes=False, device=device)
    expected = pd.DataFrame([paper_features(d, 0.008, xtol=1e-13, ftol=1e-13) for d in decays])
    np.testing.assert_allclose(table[list(CURVE_FEATURES)], expected, rtol=2e-4)
    assert table.shape[1] == 7 + 21
    for product in ("counts_avg*fit_rate", "counts_skew*fit_const"):
        first, second = product.split("*")
        np.testing.assert_array_equal(table[product], table[first] * table[second])


@pytest.mark.parametrize("measured", [True, False])
@pytest.mark.parametrize("centre", [1.0, 9.0])
def test_lifetimes_and_phasors_ignore_brightness_and_the_pulses_time(measured, centre):
    shape = gaussian_decays(2.0, TIMING, 256, centre) + 0.2 / 256
    decays = np.random.default_rng(0).poisson(np.outer([1e6, 1e8], shape))
    irf = gaussian_irf(TIMING, 256, centre) if measured else None
    table = ff.decay_features(decays, TIMING, irf)
    point = 1 / (1 - 2j * np.pi * 2.0 / 12.5)
    expected = [point.real, point.imag, 2.0, 2.0]
    np.testing.assert_allclose(table[list(LIFETIME_FEATURES)], [expected] * 2, rtol=0.02)
    np.testing.assert_allclose(table["fit_rate"], 0.5, rtol=0.08)


def test_mean_lifetimes_carry_their_weighting():
    decay = [0.3e7, 0.7e7] @ gaussian_decays([0.5, 3.0], TIMING, 256)
    row = ff.decay_features(decay, TIMING, gaussian_irf(TIMING, 256)).iloc[0]
    assert row["mean_lifetime_intensity_weighted_ns"] == pytest.approx(2.25, rel=0.01)
    assert row["mean_lifetime_amplitude_weighted_ns"] == pytest.approx(1.2, rel=0.02)


def test_bad_decays_get_nan_and_leave_their_neighbours_alone():
    good = 1e5 * gaussian_decays(2.0, TIMING, 256) + 3
    spoilt = np.tile(good, (2, 1))
    spoilt[:, 40] = np.nan, np.inf
    decays = np.vstack([good, np.zeros(256), np.full(256, 7.0), spoilt])
    table = ff.decay_features(decays, TIMING, gaussian_irf(TIMING, 256))
    alone = ff.decay_features(good, TIMING, gaussian_irf(TIMING, 256))
    np.testing.assert_allclose(table.iloc[:1], alone, rtol=2e-3)
    assert table.loc[1:, ["fit_rate", "counts_skew", LIFETIME]].isna().all(axis=None)
    assert table.loc[3:].isna().all(axis=None)


def test_each_labelled_cell_is_one_row():
    labels = np.array([[0, 7, 7], [300, 300, 0]])
    counts = 1e4 * gaussian_decays(np.select([labels == 7, labels == 300], [1, 3], 9), TIMING, 256)
    table = ff.decay_features(counts, TIMING, labels=labels)
    assert list(table.index) == [7, 300]
    np.testing.assert_allclose(table[LIFETIME], [1, 3], rtol=0.02)
    np.testing.assert_allclose(table["counts_avg"], 2e4 / 256, rtol=1e-4)


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, lambda a: a.astype(">u4"), lambda a: a.astype(float), np.ndarray.tolist],
)
def test_layout_and_type_do_not_matter(convert):
    decays = np.random.default_rng(0).poisson(1e4 * gaussian_decays([[1, 2], [3, 4]], TIMING, 256))
    expected = ff.decay_features(decays.reshape(4, 256).astype(np.uint16), TIMING)
    np.testing.assert_allclose(ff.decay_features(convert(decays), TIMING), expected, rtol=1e-5)


def test_no_decays_give_an_empty_table():
    assert ff.decay_features(np.zeros((0, 256)), TIMING).shape == (0, 32)


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (np.ones((256, 3)), {}, "last axis"),
        (np.ones((2, 256)), {"labels": [1, 2, 3]}, "shape"),
        (np.ones((2, 256)), {"labels": [1, 0.5]}, "whole numbers"),
    ],
)
def test_bad_input_is_named(counts, options, message):
    with pytest.raises(ff.InputError, match=message):
        ff.decay_features(counts, TIMING, **options)


@pytest.mark.parametrize("measured", [True, False])
def test_fine_bins_and_tac_limits_give_the_same_lifetimes(measured):
    decay = [0.4e7, 0.6e7] @ gaussian_decays([0.3, 1.5], ALGAE_TIMING, 1646, 1.0, 0.15) + 300
    decay[:40] = decay[1597:] = 0
    irf = gaussian_irf(ALGAE_TIMING, 1646, 1.1, 0.15) if measured else None
    row = ff.decay_features(np.random.default_rng(0).poisson(decay), ALGAE_TIMING, irf).iloc[0]
    assert row[LIFETIME] == pytest.approx(1.02, rel=0.01)
    assert row["mean_lifetime_amplitude_weighted_ns"] == pytest.approx(0.577, rel=0.02)


def test_a_subtracted_background_is_no_error():
    noisy = np.random.default_rng(0).poisson(1e6 * gaussian_decays(1.0, TIMING, 256) + 100)
    assert ff.decay_features(noisy - 100, TIMING)[LIFETIME][0] == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize("bins", [200, 400])
def test_without_a_period_the_phasor_does_not_follow_the_window(bins):
    timing = ff.Timing(0.05)
    row = ff.decay_features(1e6 * gaussian_decays(1.0, timing, bins), timing).iloc[0]
    point = 1 / (1 - 2j * np.pi * 0.08)
    assert [row["phasor_g"], row["phasor_s"]] == pytest.approx([point.real, point.imag], rel=0.01)
