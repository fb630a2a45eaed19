import numpy as np
import pytest

from flimfast.backend.devices import select_device
from flimfast.backend.pool import pool_decays, pool_groups
from flimfast.errors import InputError
from tests.backend.layouts import LAYOUTS
from tests.reference import transforms as reference


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.float32])
@pytest.mark.parametrize(("rows", "bins"), [(1, 1), (7, 3), (300, 64), (41, 133), (3, 5000)])
def test_sums_are_exact(device, dtype, rows, bins):
    rng = np.random.default_rng(bins)
    device = select_device(None, device)
    highest = np.iinfo(dtype).max if dtype != np.float32 else 2**24
    counts = rng.integers(0, highest, (rows, bins), endpoint=True).astype(dtype)
    np.testing.assert_array_equal(pool_decays(device, counts)[0], counts.sum(0, np.float64))
    labels = rng.integers(-1, 4, rows)
    expected = reference.pooled_decays(counts, labels, 3)
    np.testing.assert_array_equal(pool_decays(device, counts, labels, 3), expected)


def test_sums_pass_32_bits(device):
    counts = np.full((70_000, 8), 65_535, np.uint16)
    assert np.all(pool_decays(select_device(None, device), counts) == 70_000 * 65_535)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_wide_types_are_not_rounded_to_float32(device, dtype):
    counts = np.full((3, 5), 2**40 + 1, dtype)
    assert np.all(pool_decays(select_device(None, device), counts) == 3 * (2**40 + 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pixels_with_nan_or_infinity_are_left_out(device, dtype):
    device = select_device(None, device)
    counts = np.random.default_rng(0).normal(size=(5, 6, 37)).astype(dtype)
    counts[0, 0, 36], counts[2, 3, 0], counts[4, 5, 9] = np.nan, np.inf, -np.inf
    labels = np.arange(30).reshape(5, 6) % 2 == 1
    expected = reference.pooled_decays(counts, labels, 2)
    np.testing.assert_allclose(pool_decays(device, counts, labels, 2), expected, atol=1e-12)
    np.testing.assert_allclose(pool_decays(device, counts)[0], expected.sum(0), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_saturated_pixels_are_left_out_on_request(device, dtype):
    counts = np.ones((3, 40), dtype)
    counts[0, 39], counts[1, 0] = np.iinfo(dtype).max, np.iinfo(dtype).max - 1
    pooled = pool_decays(select_device(None, device), counts, skip_saturated=True)
    np.testing.assert_array_equal(pooled[0], counts[1:].sum(0))


def test_pooling_is_the_adjoint_of_spreading_a_curve_over_its_region(device):
    rng = np.random.default_rng(1)
    counts, curves = rng.random((50, 12), np.float32), rng.random((4, 12))
    labels = rng.integers(0, 4, 50)
    pooled = pool_decays(select_device(None, device), counts, labels, 4)
    assert np.vdot(pooled, curves) == pytest.approx(np.vdot(counts, curves[labels]), rel=1e-12)


def test_labels_past_32_bits_are_left_out(device):
    labels = np.array([0, 2**32, -(2**32)])
    assert pool_decays(select_device(None, device), np.ones((3, 1)), labels).item() == 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_matter(device, layout):
    rng = np.random.default_rng(2)
    device = select_device(None, device)
    counts, labels = rng.poisson(9, (3, 5, 32)).astype(np.uint16), rng.integers(0, 2, (3, 5))
    pooled = pool_decays(device, LAYOUTS[layout](counts), LAYOUTS[layout](labels).astype(int), 2)
    np.testing.assert_array_equal(pooled, reference.pooled_decays(counts, labels, 2))
    assert pool_groups(device, LAYOUTS[layout](counts)).tolist() == counts.sum(1).tolist()


def test_threads_do_not_change_a_bit():
    counts = np.random.default_rng(3).lognormal(0, 9, (40_000, 64)).astype(np.float32)
    one, three = (pool_decays(select_device(None, "cpu", n), counts) for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one[0], counts.sum(0, np.float64), rtol=1e-12)


def test_one_decay_and_none(device):
    device = select_device(None, device)
    assert pool_decays(device, np.arange(3)).tolist() == [[0, 1, 2]]
    assert pool_decays(device, np.ones((0, 3))).tolist() == [[0, 0, 0]]
    assert pool_groups(device, np.ones((2, 0, 1))).tolist() == [[0], [0]]


def test_bad_labels_are_refused():
    device = select_device(None, "cpu")
    with pytest.raises(InputError, match="shape"):
        pool_decays(device, np.ones((4, 3)), np.zeros(3, int))
    with pytest.raises(InputError, match="whole numbers"):
        pool_decays(device, np.ones((4, 3)), np.full(4, 0.5))


def test_more_than_2_to_the_31_counts():
    counts = np.zeros((2**23 + 3, 256), np.uint8)  # Pages that are never written take no memory.
    counts[0, 1], counts[-1, -1] = 3, 5
    pooled = pool_decays(select_device(None, "cpu"), counts)[0]
    assert (pooled[1], pooled[-1], pooled.sum()) == (3, 5, 8)


def test_chunks_may_end_inside_a_group(device):
    rng = np.random.default_rng(4)
    counts, labels = (
        np.asfortranarray(rng.integers(0, 99, (5, 7, 16), np.uint16)),
        rng.integers(0, 3, (5, 7)),
    )
    device.chunk_bytes = 10 * 16 * 2
    assert pool_groups(device, counts).tolist() == counts.sum(1).tolist()
    np.testing.assert_array_equal(
        pool_decays(device, counts, labels, 3), reference.pooled_decays(counts, labels, 3)
    )
