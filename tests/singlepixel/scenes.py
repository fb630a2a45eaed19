"""A scene of three patches, measured with dense matrices and none of the package's transforms."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg import hadamard

import flimfast as ff
from flimfast.decay.simulate import gaussian_decays, gaussian_irf

TIMING = ff.Timing(12.5 / 256, 12.5)
PATCHES = np.s_[2:7, 2:7], np.s_[9:14, 2:7], np.s_[4:12, 9:14]
PHOTONS = 4000, 2500, 1500


def paint(values):
    image = np.zeros((16, 16, *np.shape(values)[1:]))
    for patch, value in zip(PATCHES, values, strict=True):
        image[patch] = value
    return image


def patch_means(image):
    return np.array([image[patch].mean(axis=(0, 1)) for patch in PATCHES])


@dataclass
class Scene:
    lifetimes: tuple = (0.4, 1.2, 0.8)
    timing: ff.Timing = TIMING
    bins: int = 256
    shift: float = 0.0
    patterns: ff.Patterns = field(default_factory=lambda: ff.Patterns.by_frequency(16, 160))
    intensity = paint(PHOTONS)

    @cached_property
    def irf(self):
        return gaussian_irf(self.timing, self.bins)

    def decays(self, lifetimes):
        decays = gaussian_decays(lifetimes, self.timing, self.bins, centre=1.0 + self.shift)
        return decays / decays.sum(axis=-1, keepdims=True)

    @cached_property
    def cube(self):
        return self.intensity[..., None] * paint(self.decays(self.lifetimes))

    def means(self, cube=None):
        cube = self.cube if cube is None else cube
        lit = hadamard(256)[self.patterns.index] > 0
        return np.stack([lit, ~lit], axis=1) @ cube.reshape(256, -1)

    def counts(self, cube=None, seed=0):
        return np.random.default_rng(seed).poisson(self.means(cube)).astype(np.uint32)

    def reconstruct(self, counts=None, method="tv", **options):
        counts = self.counts() if counts is None else counts
        options = {"timing": self.timing, "patterns": self.patterns, "irf": self.irf} | options
        return ff.reconstruct(counts, method=method, **options)

    def plan(self, method="tv", **options):
        options = {"irf": self.irf} | options
        return ff.ReconstructPlan(self.timing, self.patterns, self.bins, method=method, **options)

    def check(self, image, lifetime=0.02, intensity=0.03):
        """Each patch has its lifetime and its photons, within these shares."""
        np.testing.assert_allclose(patch_means(image.lifetime), self.lifetimes, rtol=lifetime)
        np.testing.assert_allclose(patch_means(image.intensity), PHOTONS, rtol=intensity)
