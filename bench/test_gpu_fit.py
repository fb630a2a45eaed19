"""The fit on a GPU: with the data on it, and from host memory to host memory."""

import time

import numpy as np
import pytest

import flimfast as ff
from bench.test_gpu_transforms import device_seconds
from flimfast.decay.simulate import gaussian_decays, gaussian_irf

pytestmark = pytest.mark.gpu
TIMING, BINS = ff.Timing(12.5 / 256, 12.5), 256
IRF = gaussian_irf(TIMING, BINS)


def image(gpu, components, pixels=2**22):
    """Poisson counts of 1,000 photons for each component, on the GPU."""
    rng = np.random.default_rng(0)
    ranges = [(0.5, 3.5)] if components == 1 else [(0.3, 0.6), (2.0, 3.5)]
    decays = sum(gaussian_decays(rng.uniform(*limits, 4096), TIMING, BINS) for limits in ranges)
    mean = gpu.xp.asarray(1000 * decays + 0.2, np.float32)
    blocks = [gpu.xp.random.poisson(mean).astype(np.uint16) for _ in range(pixels // 4096)]
    return gpu.xp.stack(blocks)


def host_seconds(gpu, call):
    times = []
    for _ in range(4):
        start = time.perf_counter()
        call()
        gpu.xp.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


@pytest.mark.parametrize(("components", "target"), [(1, 100), (2, 15)])
def test_resident(gpu, record, components, target):
    counts = image(gpu, components)
    millions = counts.size / BINS / 1e6
    plan = ff.FitPlan(TIMING, BINS, IRF, components, device="cuda")
    plan.calibrate(counts)
    out = plan(counts)
    assert (out.status <= 1).mean() > 0.999
    work = f"{components} component(s), 256 bins, 4 million pixels on the GPU"
    rate = millions / device_seconds(gpu.xp, lambda: plan(counts, out=out))
    record(f"FitPlan, {work}", rate, "million fits/s", at_least=target)
    rate = millions / host_seconds(gpu, lambda: ff.fit(counts, TIMING, IRF, components))
    record(f"ff.fit, {work}", rate, "million fits/s", at_least=target)


def test_host_to_host(gpu, record):
    import cupyx

    resident = image(gpu, 1)
    counts, pinned = resident.get(), cupyx.empty_like_pinned(resident)
    pinned[...] = counts
    copy = host_seconds(gpu, lambda: resident.set(pinned))
    record("Pinned copy to the GPU", counts.nbytes / copy / 1e9, "GB/s")
    plan = ff.FitPlan(TIMING, BINS, IRF, device="cuda")
    out = plan(counts)
    cases = {
        "FitPlan, 2 GB of ordinary memory": (lambda: plan(counts, out=out), 70),
        "FitPlan, 2 GB of pinned memory": (lambda: plan(pinned, out=out), 70),
        "ff.fit, 2 GB of ordinary memory": (
            lambda: ff.fit(counts, TIMING, IRF, device="cuda"),
            None,
        ),
    }
    for work, (call, target) in cases.items():
        share = 100 * copy / host_seconds(gpu, call)
        record(f"Host to host: {work}", share, "% of the pinned copy rate", at_least=target)
