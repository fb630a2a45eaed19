"""Runs each CUDA kernel on ragged sizes, for compute-sanitizer to watch. See bench/gpu.sh."""

import numpy as np

import flimfast as ff
from flimfast.backend.devices import select_device
from flimfast.backend.pool import pool_decays
from flimfast.backend.weighted_sum import weighted_sum
from flimfast.singlepixel.simulate import Instrument, glyph_scenes
from tests.backend.test_fit import BINS, kernel, noisy


def main():
    import cupy

    # Without the pool each array is its own allocation, so that reading past one shows.
    cupy.cuda.set_allocator(None)
    gpu, rng = select_device(device="cuda"), np.random.default_rng(0)
    image = cupy.asarray(noisy((7, 23)))
    for settings in ({}, {"components": 2}, {"scatter": True}, {"precise": True}):
        kernel(gpu, **settings)(image, binning=1, details=True, curves=True)
    for dtype in (np.uint8, np.uint16, np.uint32, np.float32):
        for bins in (BINS, 64):
            counts = image[..., :bins].astype(dtype)
            weighted_sum(gpu, counts, rng.random((3, bins)))
            pool_decays(gpu, counts)
            pool_decays(gpu, counts, cupy.asarray(rng.integers(-1, 4, (7, 23))), 4)
    for shape in ((3, 2, 1), (5, 64, 1), (3, 1024, 1), (2, 256, 13), (1, 65536, 1), (1, 4096, 8)):
        ff.fwht(cupy.asarray(rng.random(shape, np.float32)), axis=1)
    for bins in (7, 64, 133, 256, 1024):
        ff.convolve(cupy.asarray(rng.random((37, bins), np.float32)), rng.random(bins))
    for size in (16, 32, 128):
        instrument = Instrument(size, 100, 48, ff.Timing(12.5 / 48, 12.5))
        counts = cupy.asarray(instrument.measure(*glyph_scenes(rng, 2, size), rng))
        ff.reconstruct(counts, instrument.timing, instrument.patterns, instrument.irf, "tv")
    cupy.cuda.Device().synchronize()


if __name__ == "__main__":
    main()
