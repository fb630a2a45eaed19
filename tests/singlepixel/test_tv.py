"""The kernels behind a reconstruction, on every device."""

import numpy as np
import pytest
from scipy.linalg import hadamard
from scipy.optimize import nnls

from flimfast.backend.devices import Device, to_host
from flimfast.backend.nnls import solve_nnls
from flimfast.backend.tv import read_lifetimes, solve_tv
from tests.reference import tv as reference


def problem(size, channels, scenes=1, seed=0):
    rng = np.random.default_rng(seed)
    blocks = rng.normal(2, 8, (scenes, channels, 2, 2)).repeat(size, 2).repeat(size, 3)
    images = blocks[..., ::2, ::2].reshape(scenes, channels, -1)
    walsh = hadamard(size) / np.sqrt(size)
    spectra = (walsh @ images.reshape(scenes, channels, size, size) @ walsh).reshape(images.shape)
    precision = rng.choice([0, 0.5, 1, 2], size**2)
    precision[0] = 1
    return spectra + rng.normal(size=spectra.shape), precision


def solve(device, spectra, precision, noise=1.0, **settings):
    arrays = map(device.table, (spectra, precision, np.full(len(spectra), noise)))
    return tuple(map(to_host, solve_tv(device, *arrays, **settings)))


@pytest.mark.parametrize(
    ("size", "channels", "nonnegative"), [(1, 2, 1), (2, 1, 1), (4, 8, 1), (8, 3, 1), (8, 1, 0)]
)
def test_the_minimum_of_the_reference(device, size, channels, nonnegative):
    spectra, precision = problem(size, channels)
    expected = reference.minimise(spectra[0], precision, 0.7, nonnegative)
    plain = {"adaptive": False, "coupling": 1, "tolerance": 1e-5, "most_iterations": 1000}
    (images,), _ = solve(
        device, 3 * spectra, precision, 3, weight=0.7, nonnegative=nonnegative, **plain
    )
    costs = [reference.objective(u, spectra[0], precision, 0.7) for u in (images / 3, expected)]
    assert costs[0] == pytest.approx(costs[1], rel=1e-3, abs=1e-4)
    np.testing.assert_allclose(images / 3, expected, atol=0.05)
    assert not nonnegative or images[0].min() >= 0


@pytest.mark.parametrize(("size", "channels", "scenes"), [(16, 5, 3), (32, 5, 1), (64, 4, 1)])
def test_devices_agree_on_the_adaptive_problem(device, size, channels, scenes):
    spectra, precision = problem(size, channels, scenes)
    fixed = {"tolerance": 0, "most_iterations": 30 if size < 64 else 12}
    images, iterations = solve(device, spectra, precision, **fixed)
    expected, _ = solve(Device(1, "baseline"), spectra, precision, **fixed)
    np.testing.assert_allclose(images, expected, atol=5e-3)
    assert (iterations == fixed["most_iterations"]).all()


def test_it_stops_near_the_end():
    spectra, precision = problem(32, 3)
    early, (iterations,) = solve(Device(), spectra, precision)
    late, _ = solve(Device(), spectra, precision, tolerance=0, most_iterations=2000)
    assert iterations < 200
    assert np.abs(early - late)[:, 0].mean() < 0.1


def test_nan_stays_in_its_scene_and_unmeasured_entries_are_ignored(device):
    spectra, precision = problem(4, 2, scenes=6)
    clean, _ = solve(device, spectra, precision)
    spectra[:, :, precision == 0] = np.nan
    spectra[1, 1, 0], spectra[2] = np.inf, 0
    images, _ = solve(device, spectra, precision)
    assert np.isnan(images[1]).all()
    assert (images[2] == 0).all()
    np.testing.assert_array_equal(images[[0, 3, 4, 5]], clean[[0, 3, 4, 5]])


@pytest.mark.parametrize("size", [2, 8, 64])
def test_lifetimes_are_read_through_the_knots(device, size):
    rng = np.random.default_rng(size)
    photons = rng.uniform(50, 100, (5, size**2)) * (rng.random((5, size**2)) < 0.7)
    ratio = rng.uniform(0.5, 3.5, photons.shape)
    images = np.stack([photons, (ratio - 2) * photons / 4], axis=1)
    mixes = np.tile([[1.0, 0], [2, 4]], (5, 1, 1))
    ratios, knots = np.array([1.0, 2, 3]), np.array([0.5, 1, 4])
    arrays = images, mixes, np.full(5, 2.0), np.tile(ratios, (5, 1)), knots
    lifetimes, errors = map(
        to_host, read_lifetimes(device, *map(device.table, arrays), threshold=3)
    )

    lit = photons > 0
    np.testing.assert_array_equal(np.isfinite(lifetimes), lit)
    np.testing.assert_allclose(lifetimes[lit], np.interp(ratio, ratios, knots)[lit], atol=1e-4)
    spread = 2 * np.hypot(2 - ratio[lit], 4) / photons[lit]
    np.testing.assert_allclose(errors[lit], spread * np.where(ratio[lit] > 2, 3, 0.5), rtol=1e-3)


def test_smoothing_averages_noise_and_keeps_an_edge(device):
    truth = np.tile(np.repeat([1.0, 2.0], 8), 16)
    images = np.stack([np.full(256, 50.0), 50 * truth])
    images = (images + np.random.default_rng(0).normal(size=images.shape))[None]
    arrays = images, np.eye(2)[None], np.ones(1), np.array([[0.0, 4]]), np.array([0.0, 4])
    raw, smooth = (
        to_host(read_lifetimes(device, *map(device.table, arrays), passes=n)[0])[0] for n in (0, 2)
    )
    assert (smooth - truth).std() < 0.5 * (raw - truth).std()
    assert np.abs(smooth - truth).max() < 0.1


@pytest.mark.parametrize(("unknowns", "bounded"), [(1, 1), (7, 7), (16, 15)])
def test_nnls_against_scipy(device, unknowns, bounded):
    rng = np.random.default_rng(unknowns)
    matrices, targets = rng.random((37, 40, unknowns)), rng.normal(0.3, 1, (37, 40))
    matrices[3, :, 0], matrices[4, :, -1] = 0, matrices[4, :, 0]
    gram, right = matrices.swapaxes(1, 2) @ matrices, np.einsum("pmn,pm->pn", matrices, targets)
    found = to_host(solve_nnls(device, device.table(gram), device.table(right), bounded))
    assert found[:, :bounded].min() >= 0
    for matrix, target, x in zip(matrices, targets, found, strict=True):
        _, least = nnls(np.hstack([matrix, -matrix[:, bounded:]]), target)
        assert np.linalg.norm(matrix @ x - target) == pytest.approx(least, rel=1e-7)
