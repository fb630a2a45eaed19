"""The usual workflow in NumPy and SciPy: TV for each gate, then a fit for each pixel."""

import numpy as np
from scipy.linalg import hadamard
from scipy.optimize import curve_fit


def total_variation(spectrum, measured, weight, walsh, tolerance=1e-3, iterations=300):
    """An image from some Hadamard coefficients, by the primal-dual method."""
    image = walsh @ spectrum @ walsh
    down, across = np.zeros((2, *image.shape), np.float32)
    primal = np.float32(0.05 * max(image.std() / weight, 1))
    dual = 1 / (8 * primal)
    for iteration in range(iterations):
        pull = down + across
        pull[1:] -= down[:-1]
        pull[:, 1:] -= across[:, :-1]
        moved = walsh @ (image + primal * pull) @ walsh
        new = walsh @ ((moved + primal * spectrum) / (1 + primal * measured)) @ walsh
        ahead = 2 * new - image
        down[:-1] += dual * (ahead[1:] - ahead[:-1])
        across[:, :-1] += dual * (ahead[:, 1:] - ahead[:, :-1])
        shrink = np.maximum(np.sqrt(down * down + across * across) / weight, 1)
        down /= shrink
        across /= shrink
        step, image = np.linalg.norm(new - image), new
        if iteration > 1 and step <= tolerance * np.linalg.norm(image):
            break
    return image


def reconstruct(counts, instrument):
    """Return the intensity and lifetime of one scene's (pattern, 2, time) counts."""
    size, bins, index = instrument.size, instrument.bins, instrument.patterns.index
    walsh = (hadamard(size) / np.sqrt(size)).astype(np.float32)
    spectra, measured = np.zeros((bins, size**2), np.float32), np.zeros(size**2, np.float32)
    spectra[:, index] = (counts[:, 0].astype(np.float32) - counts[:, 1]).T / size
    measured[index] = 1
    weights = (0.5 * np.sqrt(counts.sum(axis=1).mean(axis=0) + 0.01) / size).astype(np.float32)
    square = (size, size)
    gates = np.stack(
        [
            total_variation(spectrum.reshape(square), measured.reshape(square), weight, walsh)
            if spectrum.any()
            else np.zeros(square, np.float32)
            for spectrum, weight in zip(spectra, weights, strict=True)
        ],
        axis=-1,
    )

    response = np.fft.rfft(instrument.irf)

    def model(times, photons, lifetime):
        decay = np.exp(-times / abs(lifetime))
        return photons * np.fft.irfft(np.fft.rfft(decay / decay.sum()) * response, bins)

    intensity, lifetime = gates.sum(axis=-1), np.full(square, np.nan)
    times = np.arange(bins) * instrument.timing.bin_width
    for pixel in zip(*np.nonzero(intensity > 0.1 * intensity.max()), strict=True):
        found, _ = curve_fit(model, times, gates[pixel], (intensity[pixel], 1.0))
        lifetime[pixel] = abs(found[1])
    return intensity, lifetime
