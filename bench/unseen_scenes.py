"""Compare `auto` with `tv` on scenes and instruments that `net` was not trained on.

Run as ``python -m bench.unseen_scenes [--data FOLDER]``. The scenes are scikit-image's sample
pictures; the folder of real measurements adds a measured IRF and a neutrophil cube.
"""

import argparse
from pathlib import Path

import numpy as np
import skimage.data
from skimage.color import rgb2gray
from skimage.transform import resize

import flimfast as ff
from flimfast.decay.simulate import gaussian_irf
from flimfast.io import read_irf
from flimfast.singlepixel.simulate import PAPER_TIMING, Instrument

PICTURES = "camera", "cell", "coins", "immunohistochemistry", "hubble_deep_field", "text"
METHODS = "tv", "auto"


class Setup(Instrument):
    """An instrument that reconstructs with its IRF as recorded, as a user would."""

    def __init__(self, size=32, patterns=None, bins=256, timing=PAPER_TIMING, irf=None):
        super().__init__(size, patterns, bins, timing, irf)
        self.recorded_irf = self.irf if irf is None else irf

    def reconstruct(self, counts, method):
        return ff.reconstruct(counts, self.timing, self.patterns, self.recorded_irf, method)


def picture(name, size):
    """Return a sample picture from 0 to 1."""
    image = getattr(skimage.data, name)()
    image = rgb2gray(image) if image.ndim == 3 else image.astype(float)
    image = resize(image[:: max(1, len(image) // 256), :: max(1, len(image) // 256)], (size, size))
    return (image - image.min()) / np.ptp(image)


def scenes(size, lifetimes):
    """Yield brightnesses with a mean of 1, and their lifetimes in ns."""
    low, high = lifetimes
    for name, other in zip(PICTURES, np.roll(PICTURES, 1), strict=True):
        brightness = 0.03 + picture(name, size)
        yield brightness / brightness.mean(), low * (high / low) ** picture(other, size)
    phantom = resize(skimage.data.shepp_logan_phantom(), (size, size), order=0)
    yield phantom / phantom.mean(), low * (high / low) ** (np.rint(phantom * 10) % 3 / 2)
    horse = resize(~skimage.data.horse(), (size, size), order=0).astype(float)
    yield horse / horse.mean(), np.broadcast_to(np.linspace(low, high, size), (size, size))


def errors(result, intensity, lifetime, objects):
    """Return the intensity MAE over the mean, and the objects' lifetime MAE (none counts as 0)."""
    lifetime_error = np.abs(np.nan_to_num(result.lifetime) - lifetime)[objects].mean()
    return np.abs(result.intensity - intensity).mean() / intensity.mean(), lifetime_error


def compare(instrument, counts, intensity, lifetime, objects):
    """Return the errors of each method, and whether `auto` took the network."""
    results = [instrument.reconstruct(counts, method) for method in METHODS]
    found = [errors(result, intensity, lifetime, objects) for result in results]
    return [*np.transpose(found).ravel(), results[1].method == "net"]


def on_pictures(rng, instrument, photons=200, lifetimes=(0.5, 2.0), quenched=0.0, ambient=0.0):
    """Return a row of `compare` for each scene. A share may be `quenched` to a fifth."""
    rows = []
    for brightness, lifetime in scenes(instrument.size, lifetimes):
        lifetime = np.exp(np.log(lifetime).round(2))  # few distinct decays are quick to make
        decays = (1 - quenched) * instrument.decays(lifetime)
        decays += quenched * instrument.decays(lifetime / 5) + ambient / instrument.bins
        cube = photons * brightness[..., None] * decays
        mean = lifetime * (1 - 0.8 * quenched)
        counts = instrument.measure_decays(cube, rng)
        rows.append(compare(instrument, counts, cube.sum(-1), mean, brightness > 0))
    return rows


def on_neutrophils(rng, data, size, patterns):
    """The truth is a fit of two shared lifetimes, in the brightest fifth of the image."""
    recording = ff.read(data / "tcspc/skala/neutrophils.sdt", period=12.5)
    irf = read_irf(data / "tcspc/skala/neutrophils_irf.asc", recording)
    cube = recording.counts.reshape(size, 256 // size, size, 256 // size, -1).sum((1, 3))
    fit = ff.fit(cube.astype(np.uint32), recording.timing, irf, components=2, shared=True)
    instrument = Setup(size, patterns, cube.shape[-1], recording.timing, irf)
    intensity, lifetime = cube.sum(-1), fit.intensity_weighted_lifetime
    objects = (intensity > np.quantile(intensity, 0.8)) & np.isfinite(lifetime)
    return [compare(instrument, instrument.measure_decays(cube, rng), intensity, lifetime, objects)]


def cases(rng, data):
    """Yield each case's name and its rows."""
    paper = Setup()
    for photons in (2, 20, 200, 2000, 5000, 50_000):
        yield f"{photons:,} photons a pixel", on_pictures(rng, paper, photons)
    yield "0.1 to 0.4 ns", on_pictures(rng, paper, lifetimes=(0.1, 0.4))
    yield "2 to 6 ns", on_pictures(rng, paper, lifetimes=(2, 6))
    yield "Two components", on_pictures(rng, paper, lifetimes=(1.5, 3), quenched=0.4)
    yield "30% background light", on_pictures(rng, paper, ambient=0.3)
    for size, count in (16, 128), (32, 100), (32, 1024), (64, 1024), (128, 1800), (128, 200):
        yield f"{size} x {size}, {count:,} patterns", on_pictures(rng, Setup(size, count))
    quick = ff.Timing(12.5 / 64, 12.5)
    yield "256 x 256, 8,192 patterns", on_pictures(rng, Setup(256, 8192, 64, quick))
    scattered = ff.Patterns(32, np.append(0, 1 + rng.permutation(1023)[:511]))
    yield "512 random patterns", on_pictures(rng, Setup(32, scattered))
    natural = ff.Patterns(32, np.arange(512))
    yield "The first 512 natural rows", on_pictures(rng, Setup(32, natural))
    for bins, width, period, fwhm in (16, 0.5, 12.5, 0.6), (1024, 0.025, 50, 0.08):
        timing = ff.Timing(width, period)
        instrument = Setup(32, 512, bins, timing, gaussian_irf(timing, bins, 1.5, fwhm))
        yield f"{bins:,} gates of {width} ns, period {period} ns", on_pictures(rng, instrument)
    if data:
        timing = ff.Timing(0.0326, 12.5)
        irf = read_irf(data / "single-pixel/unmix-me/irf.mat", timing)
        yield "Measured IRF", on_pictures(rng, Setup(32, 512, 256, timing, irf))
        for size, count in (32, 512), (64, 2048):
            yield f"Neutrophils, {size} x {size}", on_neutrophils(rng, data, size, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real measurements")
    data = parser.parse_args().data
    print("| Case | Intensity, `tv` | `auto` | Lifetime (ns), `tv` | `auto` | Worse | By `net` |")
    print("| --- " * 7 + "|")
    for name, rows in cases(np.random.default_rng(0), data):
        rows = np.array(rows, float)
        means = rows.mean(axis=0)
        worse = [np.sum(rows[:, k + 1] > 1.02 * rows[:, k]) for k in (0, 2)]
        print(
            f"| {name} | {means[0]:.1%} | {means[1]:.1%} | {means[2]:.3f} | {means[3]:.3f} "
            f"| {worse[0]}, {worse[1]} | {rows[:, 4].sum():.0f} of {len(rows)} |"
        )


if __name__ == "__main__":
    main()
