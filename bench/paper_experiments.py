"""The experiments of the Net-FLICS paper as simulations, printed as Markdown tables.

Run as ``python -m bench.paper_experiments [--data FOLDER]``. The folder of real measurements adds
a measured IRF and MNIST's test digits. Without it, the IRF is Gaussian and letters are drawn.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from skimage.metrics import structural_similarity

import flimfast as ff
from bench.unseen_scenes import Setup
from flimfast.io import read_irf
from flimfast.singlepixel.glyphs import draw_letters
from flimfast.singlepixel.simulate import glyph_scenes

METHODS = "net", "netflics", "tv", "tvrecon"
LEVELS = (25, 100), (100, 400), (400, 1600)
DYES = 0.48, 0.6, 0.48, 0.6, 0.48, 0.6
REPEATS = 10
PAPER = Setup()


def results(instrument, counts):
    """Yield each method that takes this instrument, with its result."""
    paper = instrument.patterns.count == 512 and instrument.timing == PAPER.timing
    for method in METHODS:
        if (method != "netflics" or paper) and (method != "tvrecon" or instrument.size == 32):
            yield method, instrument.reconstruct(counts, method)


def table(title, header, rows):
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(cells) + " |")


def glyph_rows(rng, label, instrument, glyphs, count, peak):
    intensity, lifetime = glyph_scenes(rng, count, instrument.size, glyphs, peak)
    for method, result in results(instrument, instrument.measure(intensity, lifetime, rng)):
        pairs = zip(intensity, result.intensity, strict=True)
        ssim = np.mean([structural_similarity(a, b, data_range=a.max()) for a, b in pairs])
        found, true = result.lifetime[lifetime > 0], lifetime[lifetime > 0]
        yield [
            label,
            f"`{method}`",
            f"{np.abs(result.intensity - intensity).mean():.2f}",
            f"{ssim:.3f}",
            f"{np.abs(np.nan_to_num(result.lifetime) - lifetime).mean():.4f}",
            f"{np.abs(np.nan_to_num(found) - true).mean():.3f}",
            f"{np.nanmean(found / true) - 1:+.1%}",
        ]


def region_rows(rng, label, instrument, cube, regions):
    """Mean and deviation of the lifetimes in each region, over repeated measurements."""
    counts = np.stack([instrument.measure_decays(cube, rng) for _ in range(REPEATS)])
    for method, result in results(instrument, counts):
        yield [label, f"`{method}`", *(spread(result.lifetime[:, inside]) for inside in regions)]


def spread(lifetimes):
    found = lifetimes[np.isfinite(lifetimes)]
    if not found.size:
        return "none"
    share = found.size / lifetimes.size
    return f"{found.mean():.3f} ± {found.std():.3f}" + (f" ({share:.0%})" if share < 0.9 else "")


def ellipse(size, y, x, height, width):
    """Return the squared distance from the centre, which is 1 on the rim."""
    down, across = (np.indices((size, size)) + 0.5) / size
    return ((down - y) / height) ** 2 + ((across - x) / width) ** 2


def letters(instrument):
    ink = np.zeros((3, 32, 32))
    drawn = draw_letters(np.random.default_rng(1), 3, 16, text="RPI") / 255
    for layer, letter, (y, x) in zip(ink, drawn, ((0, 0), (8, 9), (16, 16)), strict=True):
        layer[y : y + 16, x : x + 16] = letter * (letter > 0.1)
    ink *= ink == ink.max(axis=0)
    return 600 * np.tensordot(ink, instrument.decays([0.48, 0.84, 0.47]), (0, 0)), ink > 0


def wells(instrument, lifetimes=(0.48,) * 6):
    places = [(y, x) for y in (0.3, 0.7) for x in (0.18, 0.5, 0.82)]
    regions = np.array([ellipse(32, y, x, 0.12, 0.12) < 1 for y, x in places])
    decays = 1600 / 2.0 ** np.arange(6)[:, None] * instrument.decays(lifetimes)
    return np.tensordot(regions, decays, (0, 0)), regions


def organs(instrument):
    """FRET shortens 1.0 ns to 0.3 ns for 45% of the liver's photons and 10% of the bladder's."""
    distances = ellipse(32, 0.32, 0.5, 0.2, 0.32), ellipse(32, 0.78, 0.5, 0.12, 0.13)
    glows = np.array(
        [peak * (1 - d).clip(0) for peak, d in zip((400, 900), distances, strict=True)]
    )
    decays = np.array([[0.45, 0.55], [0.1, 0.9]]) @ instrument.decays([0.3, 1.0])
    return np.tensordot(glows, decays, (0, 0)), glows > 0.1 * glows.max(axis=(1, 2), keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real measurements")
    data = parser.parse_args().data
    rng = np.random.default_rng(0)
    glyphs, optics = None, {"Gaussian": (PAPER.timing, None)}
    if data:
        glyphs, timing = np.load(data / "glyphs/mnist-test.npz")["images"], ff.Timing(0.0326, 12.5)
        optics["Measured"] = timing, read_irf(data / "single-pixel/unmix-me/irf.mat", timing)

    scores = ["Intensity MAE", "SSIM", "Lifetime MAE", "On objects", "Bias"]
    rows = [
        row
        for low, high in LEVELS
        for row in glyph_rows(rng, f"{low} to {high:,}", PAPER, glyphs, 100, (low, high))
    ]
    table("Three photon levels", ["Peak photons", "Method", *scores], rows)

    for title, scene, patterns, truths in (
        ("The RPI letters", letters, 512, ["R, 0.48", "P, 0.84", "I, 0.47"]),
        ("Six wells of 0.48 ns", wells, 512, [f"{1600 >> k:,} photons" for k in range(6)]),
        ("The same wells with two dyes", partial(wells, lifetimes=DYES), 512, map(str, DYES)),
        ("A liver and a bladder, 400 patterns", organs, 400, ["Liver, 0.685", "Bladder, 0.93"]),
    ):
        rows = []
        for name, (timing, irf) in optics.items():
            instrument = Setup(32, patterns, 256, timing, irf)
            rows += region_rows(rng, name, instrument, *scene(instrument))
        table(title, ["IRF", "Method", *truths], rows)

    rows = []
    for patterns in (1800, 200):
        instrument = Setup(128, patterns, 256, *list(optics.values())[-1])
        rows += glyph_rows(rng, f"{patterns:,}", instrument, glyphs, 20, (25, 1600))
    table("128 x 128 pixels", ["Patterns", "Method", *scores], rows)


if __name__ == "__main__":
    main()
