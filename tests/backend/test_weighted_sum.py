import numpy as np
import pytest

from flimfast.backend.devices import select_device
from flimfast.backend.weighted_sum import WeightedSum, weighted_sum
from flimfast.errors import InputError
from tests.backend.layouts import LAYOUTS
from tests.reference import transforms as reference


def assert_close(sums, counts, weights):
    assert sums.dtype == np.float32
    error = np.abs(sums - reference.weighted_sum(counts, weights))
    assert np.all(error <= 2e-6 * reference.weighted_sum(np.abs(counts), np.abs(weights)))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.float32])
@pytest.mark.parametrize(
    ("rows", "bins", "sums"),
    [(1, 1, 1), (3, 5, 2), (70, 256, 3), (9, 133, 4), (5, 48, 7), (2, 4099, 5), (6, 20, 13)],
)
def test_matches_the_matrix_product(device, dtype, rows, bins, sums):
    rng = np.random.default_rng(bins)
    highest = np.iinfo(dtype).max if dtype != np.float32 else 1000
    counts = rng.integers(0, highest, (rows, bins), endpoint=True).astype(dtype)
    weights = rng.normal(size=(sums, bins))
    assert_close(weighted_sum(select_device(None, device), counts, weights), counts, weights)


def test_each_group_has_its_own_weights(device):
    rng = np.random.default_rng(0)
    counts = rng.poisson(9, (3, 11, 2, 40)).astype(np.uint16)
    weights = rng.normal(size=(3, 5, 40))
    for layout in (counts, np.asfortranarray(counts)):
        sums = weighted_sum(select_device(None, device), layout, weights)
        for group in range(3):
            assert_close(sums[group], counts[group], weights[group])


def test_transposed_weights_give_the_adjoint(device):
    rng = np.random.default_rng(1)
    device = select_device(None, device)
    x, y = rng.random((4, 37), np.float32), rng.random((4, 6), np.float32)
    weights = rng.random((6, 37))
    forward = np.vdot(weighted_sum(device, x, weights), y)
    assert forward == pytest.approx(np.vdot(x, weighted_sum(device, y, weights.T)), rel=1e-5)


@pytest.mark.parametrize("bins", [3, 21, 64])
def test_nan_and_infinity_stay_in_their_row(device, bins):
    counts = np.ones((9, bins), np.float32)
    counts[2, 0], counts[5, -1] = np.nan, np.inf
    sums = weighted_sum(select_device(None, device), counts, np.ones((1, bins)))[:, 0]
    np.testing.assert_array_equal(sums, counts.sum(1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_matter(device, layout):
    rng = np.random.default_rng(2)
    counts = rng.poisson(9, (3, 5, 32)).astype(np.uint16)
    weights = rng.normal(size=(3, 32))
    sums = weighted_sum(select_device(None, device), LAYOUTS[layout](counts), weights)
    assert_close(sums, counts, weights)


def test_threads_and_neighbours_do_not_change_a_bit():
    rng = np.random.default_rng(3)
    counts, weights = rng.random((20_001, 133), np.float32), rng.normal(size=(3, 133))
    whole = weighted_sum(select_device(None, "cpu", 1), counts, weights)
    threaded = weighted_sum(select_device(None, "cpu", 3), counts[1:], weights)
    np.testing.assert_array_equal(threaded, whole[1:])


def test_one_decay_no_decays_and_out(device):
    plan = WeightedSum(select_device(None, device), np.ones((2, 8)))
    assert plan(np.ones(8)).tolist() == [8, 8]
    assert plan(np.ones((0, 4, 8))).shape == (0, 4, 2)
    out = np.zeros((3, 2), np.float32)
    assert plan(np.ones((3, 8)), out=out) is out
    assert np.all(out == 8)


def test_mismatched_shapes_are_refused():
    device = select_device(None, "cpu")
    with pytest.raises(InputError, match="8 bins"):
        weighted_sum(device, np.ones((3, 7)), np.ones((2, 8)))
    with pytest.raises(InputError, match="groups"):
        weighted_sum(device, np.ones((3, 4, 8)), np.ones((2, 1, 8)))
    with pytest.raises(InputError, match="out"):
        weighted_sum(device, np.ones((3, 8)), np.ones((2, 8)), out=np.ones((3, 1), np.float32))


def test_more_than_2_to_the_31_counts():
    counts = np.zeros((2**21 + 3, 1024), np.uint8)  # Pages that are never written take no memory.
    counts[0, 1], counts[-1, -1] = 3, 5
    sums = weighted_sum(select_device(None, "cpu"), counts, np.ones((1, 1024)))[:, 0]
    assert (sums[0], sums[-1], sums.sum()) == (3, 5, 8)


def test_chunks_may_end_inside_a_group(device):
    rng = np.random.default_rng(4)
    counts, weights = rng.random((5, 7, 16), np.float32), rng.normal(size=(5, 2, 16))
    whole = weighted_sum(device, counts, weights)
    device.chunk_bytes = 10 * 16 * 4
    np.testing.assert_array_equal(weighted_sum(device, np.asfortranarray(counts), weights), whole)
