"""The linear transforms as plain float64 sums and matrices."""

import math

import numpy as np


def hadamard_matrix(length, order="natural"):
    """``H[i, j] = (-1) ** popcount(i & j)``, with its rows sorted as `order` says."""
    index = np.arange(length)
    matrix = 1.0 - 2.0 * (np.bitwise_count(index[:, None] & index) % 2)
    if order == "natural":
        return matrix
    if order == "sequency":
        changes = (np.diff(matrix) != 0).sum(1)
    else:
        patterns = matrix.reshape(length, math.isqrt(length), -1)
        down = (np.diff(patterns[:, :, 0]) != 0).sum(1)
        across = (np.diff(patterns[:, 0, :]) != 0).sum(1)
        changes = down + across
    return matrix[np.argsort(changes, kind="stable")]


def hadamard(x, axis=-1, order="natural"):
    """The product with the Hadamard matrix along one axis."""
    x = np.moveaxis(np.asarray(x, np.float64), axis, -1)
    length = x.shape[-1]
    if length <= 1024 or order != "natural":
        return np.moveaxis(x @ hadamard_matrix(length, order).T, -1, axis)
    # H(a b) is the Kronecker product of H(a) and H(b), which keeps long transforms in memory.
    split = x.reshape(*x.shape[:-1], -1, 256)
    return np.moveaxis(hadamard(hadamard(split, -1), -2).reshape(x.shape), -1, axis)


def circular_convolution(curves, irf):
    """``y[i] = sum_j irf[j] * x[(i - j) mod bins]``."""
    curves = np.asarray(curves, np.float64)
    total = np.zeros(curves.shape)
    for delay in np.flatnonzero(irf):
        total += float(irf[delay]) * np.roll(curves, delay, axis=-1)
    return total


def weighted_sum(counts, weights):
    """``y[..., k] = sum_i weights[k, i] * counts[..., i]``."""
    return np.asarray(counts, np.float64) @ np.asarray(weights, np.float64).T


def pooled_decays(counts, labels, regions):
    """The summed decay of the finite pixels under each label."""
    counts = np.asarray(counts, np.float64)
    finite = np.isfinite(counts).all(-1)
    return np.stack([counts[finite & (labels == region)].sum(0) for region in range(regions)])
