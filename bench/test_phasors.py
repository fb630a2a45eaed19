"""Phasors, filters, thresholds and clustering beside PhasorPy, KDEpy, SciPy and scikit-learn."""

import tracemalloc
from functools import partial
from importlib import import_module

import numpy as np
import pytest

import flimfast as ff
from flimfast.decay.simulate import gaussian_decays, gaussian_irf
from flimfast.phasors import jaccard, median_filter, phasor_from_phases
from flimfast.phasors.classic import CLASSIC
from flimfast.phasors.clusterers import CLUSTERERS
from tests.phasors.scenes import cells, species


def phasorpy(name):
    """Return one of PhasorPy's functions, which newer releases keep in other modules."""
    pytest.importorskip("phasorpy")
    first = import_module("phasorpy.phasor")
    return getattr(first if hasattr(first, name) else import_module("phasorpy.filter"), name)


def decays(size, bins, dtype, photons=500):
    timing = ff.Timing(10 / bins, period=12.5)
    mean = photons * (gaussian_decays(2.5, timing, bins, 1.5, 0.3) + 0.05 / bins)
    lines = np.random.default_rng(0).poisson(mean, (min(size, 127), size, bins)).astype(dtype)
    return np.resize(lines, (size, size, bins)), timing, gaussian_irf(timing, bins, 1.5, 0.3)


def test_phasor(compare, timed):
    counts, timing, irf = decays(512 if timed else 64, 256, np.uint16)
    peer, work = phasorpy("phasor_from_signal"), "ff.phasor, 512 x 512 x 256 uint16, corrections on"

    def ours():
        return ff.phasor(counts, timing, irf, threads=1)

    compare(work, ours, lambda: peer(counts, axis=-1, num_threads=1), "PhasorPy", target=4)
    compare(work, ours, counts.max, "reading the array", target=1 / 2.5)


@pytest.mark.parametrize(
    ("size", "bins", "dtype"),
    [(16, 256, "u2"), (250, 133, "u1"), (256, 256, "f4"), (64, 4096, "u2"), (1024, 64, "u2")],
)
def test_plan(compare, timed, size, bins, dtype):
    counts, timing, irf = decays(size if timed else 16, bins, dtype if timed else "u2")
    peer, plan = phasorpy("phasor_from_signal"), ff.PhasorPlan(timing, bins, irf, threads=1)
    plan.calibrate(counts)
    out = plan.allocate(counts.shape[:-1])
    work = f"PhasorPlan, {size} x {size} x {bins} {np.dtype(dtype)}"
    compare(work, lambda: plan(counts, out), lambda: peer(counts, axis=-1), "PhasorPy")


@pytest.mark.parametrize(
    ("size", "photons", "dtype", "order"),
    [(32, 500, "u2", "C"), (509, 3, "u2", "C"), (256, 500, "i8", "C"), (256, 500, "u2", "F")],
)
def test_other_inputs(compare, timed, size, photons, dtype, order):
    counts, timing, irf = decays(size if timed else 32, 256, dtype, photons)
    counts, peer = np.asarray(counts, order=order), phasorpy("phasor_from_signal")
    stored, axis = (counts, -1) if order == "C" else (counts.T, 0)
    compare(
        f"ff.phasor, {size} x {size} x 256 {counts.dtype}, {photons} photons, {order} order",
        lambda: ff.phasor(counts, timing, irf, threads=1),
        lambda: peer(stored, axis=axis),
        "PhasorPy, with no corrections",
    )


def test_plain_transform(compare):
    tttrlib = pytest.importorskip("tttrlib")
    counts, timing, _ = decays(64, 256, np.uint16)
    vectors = [tttrlib.VectorInt32(decay) for decay in counts.reshape(-1, 256).tolist()]
    each, peer = tttrlib.DecayPhasor.compute_phasor_bincounts, phasorpy("phasor_from_signal")

    def ours():
        return ff.phasor(counts, timing, corrected=False, threads=1)

    work = "ff.phasor, 64 x 64 x 256 uint16, corrections off"
    compare(work, ours, lambda: peer(counts, axis=-1), "PhasorPy")
    compare(work, ours, lambda: [each(decay, 1 / 256, 1, 1.0, 0.0) for decay in vectors], "tttrlib")


@pytest.mark.parametrize("count", [3, 127])
def test_harmonics(compare, timed, count):
    counts, timing, _ = decays(128 if timed else 16, 256, np.uint16)
    peer, harmonics = phasorpy("phasor_from_signal"), list(range(1, count + 1))
    compare(
        f"ff.phasor, 128 x 128 x 256 uint16, {count} harmonics, corrections off",
        lambda: ff.phasor(counts, timing, None, harmonics, corrected=False, threads=1),
        lambda: peer(counts, axis=-1, harmonic=harmonics),
        "PhasorPy",
    )


def test_phase_steps(compare):
    stack = np.random.default_rng(0).poisson(500, (16, 512, 512)).astype(np.uint16)
    peer = phasorpy("phasor_from_signal")
    compare(
        "phasor_from_phases, 16 x 512 x 512 uint16",
        lambda: phasor_from_phases(stack, axis=0, threads=1),
        lambda: peer(stack, axis=0),
        "PhasorPy",
    )


@pytest.mark.parametrize(("size", "width"), [(512, 3), (512, 5), (61, 3)])
def test_median(compare, size, width):
    phasor, peer = species([2.0], [200], 20, size)[0], phasorpy("phasor_filter_median")
    compare(
        f"Median {width} x {width}, {size} x {size}",
        lambda: median_filter(phasor, width, threads=1),
        lambda: peer(phasor.intensity, phasor.g, phasor.s, size=width, num_threads=1),
        "PhasorPy",
        target=5 if size == 512 else None,
    )


@pytest.mark.parametrize("size", [256, 1024])
def test_thresholds(compare, timed, size):
    from skimage.filters import threshold_li

    estimator = pytest.importorskip("KDEpy").FFTKDE
    counts = cells("low and high", 10, size=size if timed else 64)[0]
    image = np.random.default_rng(0).gamma(counts + 1.0).astype(np.float32)
    # The peer is given its bandwidth, which it would otherwise spend most of its time on.
    compare(
        f"KDE threshold, {size} x {size}",
        lambda: ff.threshold(image, "kde"),
        lambda: estimator(bw=0.5).fit(image.ravel()).evaluate(1024),
        "KDEpy FFTKDE",
        target=2 if size == 256 else None,
    )
    work = f"Automatic threshold, {size} x {size}"
    compare(work, lambda: ff.threshold(image), lambda: threshold_li(image), "scikit-image Li")
    whole, work = counts.astype(np.uint16), f"{work}, whole counts"
    compare(work, lambda: ff.threshold(whole), lambda: threshold_li(whole), "scikit-image Li")


@pytest.mark.parametrize("method", CLASSIC)
def test_classic_rules(compare, timed, method):
    from skimage import filters

    counts, peer = cells("low and high", 10, size=509 if timed else 64)[0], "threshold_" + method
    noisy = np.random.default_rng(0).gamma(counts + 1.0)
    for image in (counts.astype(np.uint16), noisy.astype(np.float32)):
        compare(
            f"Threshold `{method}`, 509 x 509 {image.dtype}",
            partial(ff.threshold, image, method),
            partial(getattr(filters, peer), image),
            "scikit-image",
        )


@pytest.mark.parametrize("size", [48, 256])
def test_small_segmentations(compare, size):
    from sklearn.mixture import GaussianMixture

    phasor, truth = species([0.5, 2.0, 4.0], [90, 250, 700], size=size)
    points = np.column_stack([phasor.g[truth > 0], phasor.s[truth > 0]])
    compare(
        f"Threshold to labels, {size} x {size}, GMM",
        lambda: ff.segment(phasor, 3, threads=1),
        lambda: GaussianMixture(3, random_state=0).fit_predict(points),
        "scikit-learn, given the foreground",
    )


def test_threshold_to_labels(compare, record, timed):
    from scipy.stats import gaussian_kde
    from sklearn.mixture import GaussianMixture

    phasor, _ = species([0.5, 2.0, 4.0], [90, 250, 700], size=1024 if timed else 96)
    found = {}

    def ours():
        found["ours"] = ff.segment(phasor, 3, threads=1).labels

    def peer():
        values = phasor.intensity.ravel()
        grid = np.linspace(0, np.quantile(values, 0.6), 256)
        density = gaussian_kde(values)(grid)
        peak = density.argmax()
        keep = phasor.intensity > grid[peak + np.gradient(density)[peak:].argmin()]
        points = np.column_stack([phasor.g[keep], phasor.s[keep]])
        found["peer"] = np.zeros(keep.shape, int)
        found["peer"][keep] = 1 + GaussianMixture(3, random_state=0).fit_predict(points)

    work = "Threshold to labels, 1024 x 1024, GMM"
    compare(work, ours, peer, "SciPy gaussian_kde and scikit-learn", target=20)
    record(f"{work}: agreement", jaccard(found["ours"], found["peer"]), "Jaccard", at_least=0.95)


@pytest.fixture(scope="module")
def tile():
    return species([0.5, 2.0, 4.0], [90, 250, 700], size=256)[0]


@pytest.mark.parametrize("method", CLUSTERERS)
def test_memory(record, timed, tile, method):
    repeats = (8, 8) if timed else (1, 1)
    phasor = ff.Phasor(*(np.tile(part, repeats) for part in (tile.intensity, tile.g, tile.s)))
    ff.segment(tile, method=method)
    tracemalloc.start()
    clusters = len(ff.segment(phasor, method=method).model.centres)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert clusters == 3
    record(f"Memory allocated by {method}, 2048 x 2048", peak / 1e6, "MB", at_most=1000)
