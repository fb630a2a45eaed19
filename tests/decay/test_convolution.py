import numpy as np
import pytest
from scipy.stats import exponnorm, norm

from flimfast.decay.convolution import convolve, convolve_exponentials
from flimfast.decay.timing import Timing
from flimfast.errors import InputError
from tests.backend.layouts import LAYOUTS
from tests.reference import transforms as reference


def assert_close(result, curves, irf):
    expected = reference.circular_convolution(curves, irf)
    assert result.dtype == np.float32
    assert np.all(np.abs(result - expected) <= 2e-6 * np.abs(expected).max(-1, keepdims=True))


@pytest.mark.parametrize(
    "bins", [1, 2, 3, 4, 6, 10, 16, 31, 32, 64, 90, 128, 132, 133, 200, 256, 512, 1000, 1024]
)
def test_matches_the_direct_sum(device, bins):
    rng = np.random.default_rng(bins)
    curves, irf = rng.random((37, bins), np.float32), rng.random(bins)
    assert_close(convolve(curves, irf, device=device), curves, irf)
    assert_close(convolve(curves[0], irf, device=device), curves[0], irf)


@pytest.mark.parametrize("bins", [3125, 4096, 20_001, 32_768])
def test_long_curves(device, bins):
    rng = np.random.default_rng(bins)
    curves, irf = rng.random((5, bins), np.float32), np.zeros(bins)
    irf[[0, 1, 77, bins // 2, -1]] = rng.random(5)
    assert_close(convolve(curves, irf, device=device), curves, irf)


def test_every_bin_count_up_to_300():
    rng = np.random.default_rng(0)
    for bins in range(1, 301):
        curves, irf = rng.random((3, bins), np.float32), rng.random(bins)
        assert_close(convolve(curves, irf), curves, irf)


@pytest.mark.parametrize("bins", [64, 133])
def test_adjoint(device, bins):
    x, y, irf = np.random.default_rng(1).normal(size=(3, bins))
    forward = np.vdot(convolve(x, irf, device=device), y)
    back = np.vdot(x, convolve(y, irf, adjoint=True, device=device))
    assert forward == pytest.approx(back, rel=1e-4)


def test_a_curve_is_not_touched_by_its_neighbours(device):
    rng = np.random.default_rng(2)
    curves, irf = rng.random((20, 50), np.float32), rng.random(50)
    alone = convolve(curves, irf, device=device)
    curves[1], curves[3, 7], curves[5, 0] = 1e30, np.nan, np.inf
    beside = convolve(curves, irf, device=device)
    np.testing.assert_array_equal(beside[::2], alone[::2])
    assert np.isnan(beside[3]).all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_matter(device, layout):
    rng = np.random.default_rng(3)
    curves, irf = rng.poisson(9, (3, 5, 32)).astype(np.float32), rng.poisson(9, 32)
    result = convolve(LAYOUTS[layout](curves), LAYOUTS[layout](irf), device=device)
    np.testing.assert_array_equal(result, convolve(curves, irf, device=device))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_counts_are_read_in_their_own_type(device, dtype):
    curves, irf = np.full((9, 24), np.iinfo(dtype).max, dtype), np.arange(24)
    assert_close(convolve(curves, irf, device=device), curves, irf)


def test_threads_and_batches_do_not_change_a_bit():
    rng = np.random.default_rng(4)
    curves, irf = rng.random((5001, 256), np.float32), rng.random(256)
    whole = convolve(curves, irf, threads=1)
    np.testing.assert_array_equal(convolve(curves[3:], irf, threads=3), whole[3:])
    np.testing.assert_array_equal(convolve(curves[9], irf), whole[9])


def test_out_may_be_or_overlap_the_input(device):
    rng = np.random.default_rng(5)
    memory, irf = rng.random((41, 30), np.float32), rng.random(30)
    curves = memory.copy()
    assert convolve(memory, irf, out=memory, device=device) is memory
    assert_close(memory, curves, irf)
    memory[:] = curves
    assert_close(convolve(memory[:-1], irf, out=memory[1:], device=device), curves[:-1], irf)


def test_no_curves(device):
    assert convolve(np.ones((0, 8)), np.ones(8), device=device).shape == (0, 8)


@pytest.mark.parametrize(
    ("curves", "irf", "cause"),
    [
        (np.ones(8), np.ones(7), "7 bins"),
        (np.ones(8), np.ones((2, 8)), "one curve"),
        (np.ones(2), [1, np.nan], "NaN"),
        (np.ones((3, 0)), [], "one curve"),
        (1.0, [1.0], "bins"),
        (np.ones(2, complex), [1, 0], "complex"),
        (np.ones(2), ["a", "b"], "numbers"),
    ],
)
def test_bad_input_names_its_cause(curves, irf, cause):
    with pytest.raises(InputError, match=cause):
        convolve(curves, irf)


@pytest.mark.parametrize(("period", "shift"), [(12.5, 0.0), (12.5, 0.123), (None, -0.31)])
def test_exponentials_match_the_closed_form_for_a_gaussian_response(period, shift):
    timing, edges, sigma = Timing(0.04, period), np.arange(251) * 0.04, 0.1
    lifetimes = np.array([[0.4, 1.5], [4.0, 9.0]])
    irf = np.diff(norm.cdf(edges, 1.2, sigma))
    pulses = 1.2 + shift - (np.arange(30) * period if period else np.zeros(1))
    shape = lifetimes[..., None, None] / sigma
    expected = np.diff(exponnorm.cdf(edges, shape, pulses[:, None], sigma).sum(-2))
    error = convolve_exponentials(lifetimes, irf, timing, shift) - expected
    assert np.all(np.abs(error) < 1e-3 * expected.max(-1, keepdims=True))


@pytest.mark.parametrize("lifetime", [0.0, -1.0, np.inf])
def test_impossible_lifetimes_are_refused(lifetime):
    with pytest.raises(InputError, match="positive"):
        convolve_exponentials([1.0, lifetime], np.ones(4), Timing(0.1))


def test_a_pixel_without_a_lifetime_has_no_decay():
    decays = convolve_exponentials([1.0, np.nan], [0, 1, 0, 0], Timing(0.1))
    assert np.isfinite(decays[0]).all()
    assert np.isnan(decays[1]).all()
