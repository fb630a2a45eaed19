"""The linear kernels on a GPU, as a share of the rate at which it copies memory."""

import numpy as np
import pytest

from flimfast.backend.convolve import Convolution
from flimfast.backend.pool import pool_groups
from flimfast.backend.weighted_sum import WeightedSum
from flimfast.singlepixel.hadamard import fwht

pytestmark = pytest.mark.gpu
VALUES = 2**28


def device_seconds(cupy, call):
    """The time of one call in a queue of them, which keeps the host's share out of it."""
    call()
    times = []
    for _ in range(3):
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        call()
        start.record()
        for _ in range(5):
            call()
        stop.record()
        stop.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, stop) / 5e3)
    return min(times)


@pytest.fixture
def share_of_copy(gpu, record):
    """Return a function that records a call's bytes read and written a second, over a copy's."""
    source, target = gpu.xp.ones(VALUES, np.float32), gpu.xp.empty(VALUES, np.float32)

    def copy():
        target.data.copy_from_device_async(source.data, source.nbytes)

    copy_rate = 2 * source.nbytes / device_seconds(gpu.xp, copy)

    def run(work, call, moved_bytes, target=None):
        rate = moved_bytes / device_seconds(gpu.xp, call)
        record(work, 100 * rate / copy_rate, "% of the device copy rate", at_least=target)

    return run


def counts_on(gpu, bins, dtype):
    return gpu.xp.random.randint(0, 100, (VALUES // bins, bins), np.int32).astype(dtype)


@pytest.mark.parametrize(
    ("length", "inner", "target"),
    [
        (64, 1, 60),
        (1024, 1, 60),
        (16384, 1, 60),
        (65536, 1, None),
        (1024, 256, 60),
        (1024, VALUES // 1024, 60),
        (1024, 133, None),
        (4096, 256, None),
    ],
)
def test_fwht(gpu, share_of_copy, length, inner, target):
    x = counts_on(gpu, length * inner, np.float32).reshape(-1, length, inner)
    out = gpu.xp.empty_like(x)
    work = f"GPU fwht of {length:,} values, {inner:,} apart"
    share_of_copy(work, lambda: fwht(x, 1, out=out), 2 * x.nbytes, target)


@pytest.mark.parametrize(
    ("bins", "target"), [(256, 60), (64, None), (133, None), (1024, None), (4096, None)]
)
def test_convolve(gpu, share_of_copy, bins, target):
    decays = counts_on(gpu, bins, np.float32)
    out = gpu.xp.empty_like(decays)
    convolution = Convolution(gpu, np.random.default_rng(0).uniform(0.1, 1, bins))
    work = f"GPU convolve, {bins:,} bins, dense IRF"
    share_of_copy(work, lambda: convolution(decays, out), 2 * decays.nbytes, target)


@pytest.mark.parametrize(
    ("dtype", "bins", "sums", "target"),
    [
        ("uint16", 256, 3, 60),
        ("float32", 256, 3, 60),
        ("uint32", 256, 5, 60),
        ("uint8", 256, 3, None),
        ("uint16", 133, 3, None),
    ],
)
def test_weighted_sum(gpu, share_of_copy, dtype, bins, sums, target):
    counts = counts_on(gpu, bins, dtype)
    weigh = WeightedSum(gpu, np.random.default_rng(0).normal(size=(sums, bins)))
    out = weigh(counts)
    work = f"GPU {sums} weighted sums, {bins} bins, {dtype}"
    share_of_copy(work, lambda: weigh(counts, out), counts.nbytes + out.nbytes, target)


@pytest.mark.parametrize(("dtype", "groups"), [("uint16", 1), ("float32", 1), ("uint32", 1024)])
def test_pool(gpu, share_of_copy, dtype, groups):
    counts = counts_on(gpu, 256, dtype).reshape(groups, -1, 256)
    work = f"GPU pooled decays of {groups:,} group(s), {dtype}"
    share_of_copy(work, lambda: pool_groups(gpu, counts), counts.nbytes)
