import h5py
import numpy as np
import pytest
import scipy.linalg

from flimfast.errors import InputError
from flimfast.singlepixel.hadamard import fwht, hadamard_rows, sequency
from tests.backend.layouts import LAYOUTS
from tests.reference import transforms as reference

ORDERS = ["natural", "sequency", "diagonal"]


def whole_numbers(shape):
    """Values whose sums float32 holds exactly, so that results can be compared bit for bit."""
    return np.random.default_rng(0).integers(-20, 21, shape).astype(np.float32)


def test_natural_order_is_scipys(device):
    np.testing.assert_array_equal(fwht(np.eye(32), device=device), scipy.linalg.hadamard(32))


@pytest.mark.parametrize("power", [*range(16), 18])
def test_last_axis(device, power):
    x = whole_numbers((3 if power < 15 else 1, 2**power))
    np.testing.assert_array_equal(fwht(x, device=device), reference.hadamard(x))


@pytest.mark.parametrize(
    "shape",
    [
        (2, 1, 5),
        (3, 2, 3),
        (5, 4, 2),
        (2, 8, 17),
        (1, 16, 1030),
        (3, 32, 32),
        (2, 64, 7),
        (1, 128, 100),
        (1, 1024, 3),
        (1, 1024, 150),
        (1, 2048, 12),
        (2, 4096, 2),
        (1, 16384, 9),
        (2, 8192, 100),
    ],
    ids=str,
)
def test_middle_axis(device, shape):
    x = whole_numbers(shape)
    np.testing.assert_array_equal(fwht(x, 1, device=device), reference.hadamard(x, 1))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 256), -1), ((5, 4), -1), ((64, 3), 0), ((2, 1024, 70), 1)], ids=str
)
def test_orders_and_their_inverses(device, order, shape, axis):
    x = whole_numbers(shape)
    y = fwht(x, axis, order=order, device=device)
    np.testing.assert_array_equal(y, reference.hadamard(x, axis, order))
    assert fwht(y, axis, order=order, inverse=True, out=y, device=device) is y
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize("order", ORDERS)
def test_the_inverse_is_the_adjoint_over_the_length(device, order):
    x, y = np.random.default_rng(1).normal(size=(2, 64, 5))
    forward = np.vdot(fwht(x, 0, order=order, device=device), y)
    back = 64 * np.vdot(x, fwht(y, 0, order=order, inverse=True, device=device))
    assert forward == pytest.approx(back, rel=1e-4)


def test_diagonal_order_is_that_of_the_published_index(data):
    with h5py.File(data / "single-pixel/netflics-cr/pattern_index_HR_128.mat") as file:
        np.testing.assert_array_equal(hadamard_rows(128**2, "diagonal"), file["pat_idx"][0] - 1)


def test_sequency_counts_sign_changes():
    np.testing.assert_array_equal(sequency(64), (np.diff(scipy.linalg.hadamard(64)) != 0).sum(1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 2])
def test_layout_does_not_matter(device, layout, axis):
    x = whole_numbers((4, 3, 16))
    changed = LAYOUTS[layout](x)
    np.testing.assert_array_equal(fwht(changed, axis, device=device), reference.hadamard(x, axis))
    np.testing.assert_array_equal(changed, x)


def test_small_integers_do_not_wrap(device):
    assert fwht(np.full(1024, 255, np.uint8), device=device)[0] == 255 * 1024


def test_nan_stays_in_its_line(device):
    x = whole_numbers((8, 4, 19))
    x[3, 1, 18] = np.nan
    for axis in (0, 1):
        np.testing.assert_array_equal(fwht(x, axis, device=device), reference.hadamard(x, axis))


@pytest.mark.parametrize(("shape", "axis"), [((2**20,), 0), ((1024, 999), 0), ((999, 1024), 1)])
def test_threads_do_not_change_a_bit(shape, axis):
    x = np.random.default_rng(2).random(shape, np.float32)
    np.testing.assert_array_equal(fwht(x, axis, threads=1), fwht(x, axis, threads=3))


def test_out_may_overlap_the_input():
    memory = whole_numbers((9, 64))
    expected = reference.hadamard(memory[:8])
    np.testing.assert_array_equal(fwht(memory[:8], out=memory[1:]), expected)


def test_no_lines(device):
    assert fwht(np.ones((0, 8)), device=device).shape == (0, 8)
    assert fwht(np.ones((8, 0)), 0, device=device).shape == (8, 0)


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (np.ones(12), {}, "power of two"),
        (np.ones((3, 0)), {}, "power of two"),
        (1.0, {}, "axis"),
        (np.ones(4), {"axis": 1}, "axis"),
        (np.ones(4), {"axis": 0.5}, "axis"),
        (np.ones(8), {"order": "diagonal"}, "square"),
        (np.ones(8), {"order": "zigzag"}, "sequency"),
        (np.ones(8, complex), {}, "complex"),
        (np.ones(8), {"out": np.ones(8)}, "float32"),
        (np.ones(8), {"out": np.ones(4, np.float32)}, "shape"),
    ],
)
def test_bad_input_names_its_cause(x, options, cause):
    with pytest.raises(InputError, match=cause):
        fwht(x, **options)


@pytest.mark.parametrize("axis", [0, 1])
def test_counts_larger_than_a_chunk(device, axis):
    x = np.abs(whole_numbers((64, 32))).astype(np.uint8)
    device.chunk_bytes = 1000
    np.testing.assert_array_equal(fwht(x, axis, device=device), reference.hadamard(x, axis))
