import numpy as np
import pytest
from scipy.linalg import hadamard

import flimfast as ff
from flimfast.singlepixel.patterns import likeliest_order


def sign_changes(rows, axis=-1):
    return (np.diff(rows, axis=axis) != 0).sum(axis)


def numberings(size):
    """For each order, the dense matrix whose row k is pattern number k."""
    full = hadamard(size**2)
    images = full.reshape(-1, size, size)
    down, across = sign_changes(images[:, :, 0]), sign_changes(images[:, 0])
    keys = {"natural": 0 * down, "sequency": sign_changes(full), "diagonal": down + across}
    keys["grid"] = size * down + across
    return {order: full[np.argsort(key, kind="stable")] for order, key in keys.items()}


@pytest.mark.parametrize("order", ["natural", "sequency", "diagonal", "grid"])
@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize("column_major", [False, True])
def test_every_numbering_gives_the_same_image(order, base, column_major):
    rng = np.random.default_rng(0)
    image = rng.random((8, 8))
    index = np.r_[rng.permutation(64), 5, 5, 9]
    signals = numberings(8)[order][index] @ image.ravel("F" if column_major else "C")
    patterns = ff.Patterns.from_index(
        index + float(base), 8, order=order, base=base, column_major=column_major
    )
    result = ff.reconstruct(signals, None, patterns, method="direct", signed=True)
    np.testing.assert_allclose(result.intensity, image, atol=1e-5)
    np.testing.assert_allclose(result.decays()[..., 0], image, atol=1e-5)


def test_by_frequency_and_its_adjoint():
    patterns = ff.Patterns.by_frequency(8, 21)
    np.testing.assert_array_equal(patterns.matrix(), numberings(8)["diagonal"][:21])
    signals = np.random.default_rng(0).normal(size=21)
    image = ff.reconstruct(signals, None, patterns, method="direct", signed=True).intensity
    np.testing.assert_allclose(64 * image.ravel(), patterns.matrix().T @ signals, atol=1e-4)
    assert patterns == ff.Patterns.from_index(range(21), 8, order="diagonal")
    assert len({patterns, ff.Patterns.by_frequency(8, 21), ff.Patterns.by_frequency(8)}) == 2


def test_repeats_are_averaged_by_their_exposure():
    patterns = ff.Patterns.from_index([0, 0, 0], 1)
    image = ff.reconstruct(
        [2, 4, 30], None, patterns, method="direct", signed=True, exposure=[1, 1, 4]
    )
    assert image.intensity.item() == pytest.approx(6)


@pytest.mark.parametrize("order", ["natural", "sequency", "diagonal"])
def test_the_order_shows_in_the_signals(order):
    y, x = np.mgrid[:16, :16]
    disc = np.hypot(y - 6, x - 9).ravel() < 4.5
    assert likeliest_order(np.abs(numberings(16)[order] @ disc), 16) == order
    assert likeliest_order(np.random.default_rng(0).random(256), 16) is None


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ff.Patterns.by_frequency(24, 5), "power of two"),
        (lambda: ff.Patterns.by_frequency(512, 5), "up to 256"),
        (lambda: ff.Patterns.by_frequency(4, 17), "1 to 16"),
        (lambda: ff.Patterns.by_frequency(4, 2.5), "1 to 16"),
        (lambda: ff.Patterns.from_index([0, 16], 4), "16 is out of range"),
        (lambda: ff.Patterns.from_index([0, -1], 4), "-1 is out of range"),
        (lambda: ff.Patterns.from_index([0, 1], 4, base=1), "0 is out of range"),
        (lambda: ff.Patterns.from_index([1, 2], 4), "count from 1"),
        (lambda: ff.Patterns.from_index([0, 0.5], 4), "whole"),
        (lambda: ff.Patterns.from_index([0, np.nan], 4), "whole"),
        (lambda: ff.Patterns.from_index([], 4), "one or more"),
        (lambda: ff.Patterns.from_index([0], 4, order="zigzag"), "order"),
    ],
)
def test_refusals(make, cause):
    with pytest.raises(ff.InputError, match=cause):
        make()
