"""The total-variation problem in float64 with dense matrices, solved by ADMM."""

import numpy as np
from scipy.linalg import hadamard


def gradient_matrix(size):
    """Forward differences across and down, zero at the far edges: (2, pixels, pixels)."""
    step = np.eye(size, k=1) - np.eye(size)
    step[-1] = 0
    return np.stack([np.kron(np.eye(size), step), np.kron(step, np.eye(size))])


def objective(images, spectra, precision, weight):
    """1/2 sum precision (H u / size - z)^2 + weight sum |grad u|, for (channels, pixels)."""
    size = round(images.shape[1] ** 0.5)
    residual = images @ hadamard(size**2) / size - spectra
    slopes = gradient_matrix(size) @ images.T
    return 0.5 * (precision * residual**2).sum() + weight * np.sqrt((slopes**2).sum((0, 2))).sum()


def minimise(spectra, precision, weight, nonnegative=True, iterations=1500):
    """Return the (channels, pixels) images with the least `objective`, channel 0 not negative."""
    pixels = spectra.shape[1]
    size = round(pixels**0.5)
    transform, gradient = hadamard(pixels) / size, gradient_matrix(size)
    splits, penalty = np.concatenate([gradient, np.eye(pixels)[None]]), 0.1
    stacked = splits.reshape(-1, pixels)
    inverse = np.linalg.inv(transform * precision @ transform + penalty * stacked.T @ stacked)
    data = transform @ (precision * spectra).T
    copies, debts = np.zeros((2, 3, pixels, len(spectra)))
    for _ in range(iterations):
        images = inverse @ (data + penalty * stacked.T @ (copies - debts).reshape(3 * pixels, -1))
        copies = splits @ images + debts
        debts = copies.copy()
        length = np.sqrt((copies[:2] ** 2).sum((0, 2), keepdims=True))
        copies[:2] *= (1 - weight / penalty / np.maximum(length, 1e-300)).clip(0)
        if nonnegative:
            copies[2, :, 0] = copies[2, :, 0].clip(0)
        debts -= copies
    return copies[2].T
