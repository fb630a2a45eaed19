import numpy as np
import pytest

import flimfast as ff
from flimfast.phasors import Circle, Polygon, cursor_labels, jaccard, lifetime_phasor, median_filter


def test_lifetimes_of_each_harmonic():
    lifetimes = np.array([0.3, 2.0, 9.0])
    points = lifetime_phasor(lifetimes, [[80], [240]])
    phasor = ff.Phasor(np.ones(3), points.real, points.imag, 80, (1, 3))
    for one in (phasor, phasor.select(3)):
        np.testing.assert_allclose(one.phase_lifetime / lifetimes, 1, rtol=1e-4)
        np.testing.assert_allclose(one.modulation_lifetime / lifetimes, 1, rtol=1e-4)


def test_points_that_no_decay_gives_have_no_lifetime():
    phasor = ff.Phasor(np.ones(3), [-0.1, 0.0, 1.1], [0.3, 0.0, 0.1], 80)
    assert np.isnan(phasor.phase_lifetime).tolist() == [True, True, False]
    assert np.isnan(phasor.modulation_lifetime).tolist() == [False, True, True]


def test_polar_files_mark_empty_pixels_with_zeros():
    phasor = ff.Phasor.from_polar([5, 0, 5, np.nan], [420, 30, 0, 30], [1, 1, 0, 1], degrees=True)
    np.testing.assert_allclose(phasor.g, [0.5, np.nan, np.nan, np.nan], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ff.Phasor([1], [0.5], [0.5]).phase_lifetime, "--frequency"),
        (lambda: ff.Phasor([1, 2], [0.5], [0.5]), "shape"),
        (lambda: ff.Phasor([1], [0.5], [0.5], 80).fraction(2, 2), "same phasor"),
        (lambda: ff.Phasor([1], [0.5], [0.5]).select(2), "no harmonic"),
        (lambda: median_filter(ff.Phasor([1], [0.5], [0.5])), "image"),
        (lambda: median_filter(ff.Phasor([[1]], [[0.5]], [[0.5]]), 4), "odd"),
        (lambda: median_filter(ff.Phasor([[1]], [[0.5]], [[0.5]]), 3, [1, 1]), "mask"),
        (lambda: Circle(0.5, 0.5, 0), "radius"),
        (lambda: Polygon([(0, 0), (1, 1)]), "three"),
        (lambda: jaccard([1], [1, 2]), "shapes"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ff.InputError, match=cause):
        call()


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("size", [3, 5, 7])
@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (2, 6, 300)])
@pytest.mark.parametrize("kept", [1.0, 0.7, 0.1])
def test_median_ignores_masked_pixels(size, shape, kept):
    rng = np.random.default_rng(size)
    g, s = rng.normal(size=(2, *shape)).astype(np.float32)
    mask = rng.random(shape) < kept
    result = median_filter(ff.Phasor(np.ones(shape), g, s), size, mask)
    for part, found in ((g, result.g), (s, result.s)):
        margins = [(0, 0)] * (len(shape) - 2) + [(size // 2, size // 2)] * 2
        padded = np.pad(np.where(mask, part, np.nan), margins, mode="edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(-2, -1))
        wanted = np.where(mask, np.nanmedian(windows, axis=(-2, -1)), np.nan)
        np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_median_does_not_depend_on_threads():
    phasor = ff.Phasor(*np.random.default_rng(0).random((3, 300, 300)))
    one, three = (median_filter(phasor, 5, threads=threads).g for threads in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_cursors_agree_with_matplotlib():
    from matplotlib.path import Path

    phasor = ff.Phasor(*np.random.default_rng(0).random((3, 2000)))
    phasor.g[0] = np.nan
    points = np.column_stack([phasor.g, phasor.s])
    corners = [(0.1, 0.1), (0.9, 0.1), (0.5, 0.4), (0.8, 0.9), (0.1, 0.6)]
    in_circle = np.hypot(*(points - 0.5).T) <= 0.2
    wanted = np.where(in_circle, 1, 2 * Path(corners).contains_points(points))
    labels = cursor_labels(phasor, [Circle(0.5, 0.5, 0.2), Polygon(corners)])
    np.testing.assert_array_equal(labels, wanted)


def test_jaccard_matches_labels_first():
    assert jaccard([0, 1, 1, 2, 3], [0, 3, 3, 1, 2]) == 1
    assert jaccard([1, 1, 1, 1], [1, 1, 1, 2]) == 0.75 / 2
    assert np.isnan(jaccard([0], [0]))
