"""Lifetime fits on the CPU. Our times are of the whole call, calibration included."""

import subprocess
import sys

import numpy as np
import pytest

import flimfast as ff
from flimfast.backend.devices import usable_cores
from flimfast.decay.simulate import gaussian_decays, gaussian_irf
from flimfast.fitting import calibrate, fit_regions
from tests.reference import reconvolution

TIMING = ff.Timing(12.5 / 256, 12.5)
IRF = gaussian_irf(TIMING, 256)


def image(side, components=1, timing=TIMING, bins=256, photons=1000):
    """A square of 4,096 different noisy decays, repeated: 0.5 to 3 ns, or 0.4 with 2.5 ns."""
    rng = np.random.default_rng(0)
    if components == 1:
        shapes = gaussian_decays(np.linspace(0.5, 3, 64), timing, bins)
    else:
        share = np.linspace(0.2, 0.6, 64)
        shapes = np.c_[share, 1 - share] @ gaussian_decays([0.4, 2.5], timing, bins)
    decays = rng.poisson(photons * (shapes + 0.05 / bins), (64, 64, bins)).astype(np.uint16)
    repeats = -(-side // 64)
    return np.tile(rng.permutation(decays, axis=1), (repeats, repeats, 1))[:side, :side].copy()


def flimkit(counts, lifetimes):
    """FLIMKit's per-pixel fit, given the shift and the pooled fit that it would have to find."""
    fitters = pytest.importorskip("flimkit.FLIM.fitters")
    count = len(lifetimes)
    pooled = np.r_[np.multiply(lifetimes, 1e-9), [100.0] * count, -0.5, 0.2]
    model = TIMING.bin_width * 1e-9, 256, IRF, False, True, False, pooled, count
    return lambda: fitters.fit_per_pixel(counts, *model, free_tau=count > 1, use_gpu=False)


def flimlib(counts):
    """flimlib's Levenberg-Marquardt fit from its own quick estimate, with no optional output."""
    library = pytest.importorskip("flimlib")
    # Its convolution is direct and starts at the first bin, so it gets the pulse alone.
    counts, width = counts[..., 14:].astype(np.float32), TIMING.bin_width
    options = {"compute_fitted": False, "compute_residuals": False}
    irf = IRF[14:28].astype(np.float32)

    def run():
        quick = library.GCI_triple_integral_fitting_engine(width, counts, 12, **options)
        start = np.stack([quick.Z, quick.A, quick.tau], axis=-1)
        unused = dict.fromkeys(["compute_alpha", "compute_erraxes"], False) | options
        return library.GCI_marquardt_fitting_engine(width, counts, start, instr=irf, **unused)

    return run


@pytest.mark.parametrize("name", ["FLIMKit", "flimlib"])
def test_one_component(compare, timed, name):
    counts = image(256 if timed else 64)
    part = counts[: 32 if name == "FLIMKit" else 4]
    peer = flimkit(part, [1.7]) if name == "FLIMKit" else flimlib(part)
    work = "ff.fit, one component, 256 x 256 x 256"
    share = len(part) / len(counts)
    compare(work, lambda: ff.fit(counts, TIMING, IRF, threads=1), peer, name, 100, share)


def test_two_components(compare, timed):
    counts = image(256 if timed else 64, components=2)
    part = counts[:8]
    compare(
        "ff.fit, two free components, 256 x 256 x 256",
        lambda: ff.fit(counts, TIMING, IRF, 2, threads=1),
        flimkit(part, [0.4, 2.5]),
        "FLIMKit",
        30,
        len(part) / len(counts),
    )


@pytest.mark.parametrize(
    ("work", "options", "target"),
    [
        ("global fit of two components", {"components": 2, "shared": True}, 1 / 3),
        ("3 x 3 binning", {"binning": 1}, None),
        ("pile-up correction", {"pulses": 1e5}, None),
        ("no IRF", {"irf": None}, None),
    ],
    ids=["global", "binning", "pile-up", "no IRF"],
)
def test_options(compare, timed, work, options, target):
    side = (512 if target else 256) if timed else 64
    counts = image(side, components=2)
    compare(
        f"ff.fit, {work}, {side} x {side} x 256",
        lambda: ff.fit(counts, TIMING, **{"irf": IRF} | options, threads=1),
        lambda: ff.fit(counts, TIMING, IRF, threads=1),
        "the default fit",
        target,
    )


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
def test_two_threads(compare, timed):
    counts = image(512 if timed else 64)
    compare(
        "ff.fit on two threads, 512 x 512 x 256",
        lambda: ff.fit(counts, TIMING, IRF, threads=2),
        lambda: ff.fit(counts, TIMING, IRF, threads=1),
        "one thread",
        1.7,
    )


@pytest.mark.parametrize(
    ("side", "bins"), [(32, 256), (301, 133), (128, 1024), (64, 4096), (2048, 64)]
)
def test_other_sizes(compare, timed, side, bins):
    timing = ff.Timing(12.5 / bins, 12.5)
    counts, irf = image(side if timed else 32, 1, timing, bins), gaussian_irf(timing, bins)
    work = f"ff.fit, one component, {side} x {side} x {bins}"
    compare(
        work, lambda: ff.fit(counts, timing, irf, threads=1), lambda: counts.sum(axis=-1), "sum"
    )


def test_regions(compare, timed):
    counts = image(256 if timed else 64, components=2)
    labels = np.add.outer(*[np.arange(len(counts)) // 16 * step for step in (16, 1)])
    compare(
        "fit_regions, 255 cells in 256 x 256 x 256",
        lambda: fit_regions(counts, labels, TIMING, IRF, 2, threads=1),
        lambda: [counts[labels == label].sum(axis=0) for label in np.unique(labels)],
        "summing the cells in NumPy",
    )


def test_single_curve(compare):
    timing = ff.Timing(50 / 4096, 50)
    irf, shapes = gaussian_irf(timing, 4096), gaussian_decays([0.8, 4.0], timing, 4096)
    counts = np.random.default_rng(0).poisson([3e6, 7e6] @ shapes + 5)
    decay = reconvolution.decay_model(irf, timing.bin_width, 50, 0.0)
    compare(
        "ff.fit, two components, one curve of 4,096 bins",
        lambda: ff.fit(counts, timing, irf, 2, threads=1),
        lambda: reconvolution.fit(counts, decay, slice(None), [1.0, 3.0]),
        "the tests' SciPy reference",
    )


@pytest.mark.parametrize("irf", [IRF, None], ids=["measured", "estimated"])
def test_calibration(compare, irf):
    pooled = image(64, components=2).sum(axis=(0, 1))
    source = "estimated" if irf is None else "measured"
    compare(f"Calibration on 256 bins, {source} IRF", lambda: calibrate(pooled, TIMING, irf))


MEMORY = """
import numpy as np, flimfast as ff
from flimfast.decay.simulate import gaussian_decays, gaussian_irf
timing = ff.Timing(12.5 / 256, 12.5)
counts = np.empty(({side}, {side}, 256), np.uint16, order={order!r})
counts[:] = np.random.default_rng(0).poisson(1000 * gaussian_decays([2] * {side}, timing, 256))
def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
before = peak()
fit = ff.fit(counts, timing, gaussian_irf(timing, 256), **{options})
print((peak() - before - sum(values.nbytes for values in fit.maps.values())) / 1e6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
@pytest.mark.parametrize(
    ("name", "order", "options"),
    [("default", "C", {}), ("Fortran order, global", "F", {"shared": True, "binning": 1})],
)
def test_memory(record, timed, name, order, options):
    code = MEMORY.format(side=1024 if timed else 64, order=order, options=options)
    extra = float(subprocess.check_output([sys.executable, "-c", code]))
    record(f"ff.fit of 1024 x 1024 x 256, {name}: memory beyond input and output", extra, "MB", 64)
