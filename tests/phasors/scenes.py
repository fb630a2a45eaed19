"""Simulated cells and species with known masks."""

import numpy as np
from scipy.ndimage import gaussian_filter

from flimfast.phasors import Phasor, lifetime_phasor

# The paper's five conditions: the cells' brightness in units of "dim", and the particles.
CONDITIONS = {
    "single high": ((), 40),
    "single low": ((1.0, 1.2, 1.4), 0),
    "low and high": ((1.0, 1.2, 1.4), 25),
    "multiple high": ((5.0, 12.0, 30.0), 25),
    "multiple low": ((0.8, 1.5, 2.5), 0),
}
BACKGROUNDS = (0.4, 1.5, 5.0, 15.0, 40.0)


def cells(condition, background, seed=0, size=256, contrast=3.5, blur=0.0, count=7):
    """Return photon counts and the true mask. A dim cell is `contrast` sigmas above background."""
    rng = np.random.default_rng([seed, list(CONDITIONS).index(condition)])
    levels, particles = CONDITIONS[condition]
    y, x = np.indices((size, size))
    dim = contrast * np.sqrt(background + 0.5)
    texture = gaussian_filter(rng.normal(size=(size, size)), 4)
    texture = np.exp(0.25 * texture / texture.std())
    signal = np.zeros((size, size))
    for cell in range(count if levels else 0):
        centre, radii = rng.uniform(0.1, 0.9, 2) * size, rng.uniform(0.07, 0.17, 2) * size
        turned = (x - centre[0] + 1j * (y - centre[1])) * np.exp(1j * rng.uniform(0, np.pi))
        inside = np.hypot(turned.real / radii[0], turned.imag / radii[1]) < 1
        signal[inside] = dim * levels[cell % len(levels)] * texture[inside]
    for _ in range(particles):
        centre = rng.uniform(0, size, 2)
        inside = np.hypot(x - centre[0], y - centre[1]) < rng.uniform(1.5, 5)
        signal[inside] += dim * rng.uniform(20, 100)
    return rng.poisson(background + gaussian_filter(signal, blur)), signal > 0


def species(lifetimes, photons, background=2.0, size=128, seed=0, frequency=80.0):
    """Return the noisy phasors of discs, one of each species, and their true labels."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((size, size)) / size
    truth = np.zeros((size, size), int)
    side = int(np.ceil(np.sqrt(len(lifetimes))))
    for k in range(len(lifetimes)):
        centre = (np.array(divmod(k, side)) + 0.5) / side
        truth[np.hypot(y - centre[0], x - centre[1]) < 0.45 / side] = k + 1
    return noisy_phasor(truth, lifetimes, (background, *photons), rng, frequency), truth


def noisy_phasor(truth, lifetimes, photons, rng, frequency=80.0):
    """Draw phasors with the covariance of photon noise. Label 0 has no decay."""
    first, second = (np.r_[0, lifetime_phasor(lifetimes, n * frequency)] for n in (1, 2))
    counts = rng.poisson(np.asarray(photons)[truth])
    g, s = first.real, first.imag
    cross = second.imag / 2 - g * s
    covariance = [[(1 + second.real) / 2 - g * g, cross], [cross, (1 - second.real) / 2 - s * s]]
    root = np.linalg.cholesky(np.moveaxis(covariance, -1, 0))[truth]
    noise = np.einsum("...ij,...j->i...", root, rng.normal(size=(*truth.shape, 2)))
    noise /= np.sqrt(np.where(counts > 0, counts, np.nan))
    return Phasor(counts, g[truth] + noise[0], s[truth] + noise[1], frequency)


def jaccard(first, second):
    return (first & second).sum() / (first | second).sum()


def best_jaccard(image, mask):
    """Return the highest Jaccard index that any threshold of integer counts reaches."""
    inside, outside = (
        np.bincount(image[part], minlength=image.max() + 1)[::-1].cumsum() for part in (mask, ~mask)
    )
    return (inside / (mask.sum() + outside)).max()
