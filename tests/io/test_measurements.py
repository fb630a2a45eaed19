import numpy as np
import ptufile
import pytest
import scipy.io
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import flimfast as ff
from flimfast.io import read_measurement, read_pattern_index
from tests.io import writers
from tests.io.test_arrays import save_mat73

HADAMARD = scipy.linalg.hadamard(64)


def measure(seed=0, bins=32, peak=6.0, order=None):
    """Return (pattern, 2, time) counts of an 8 x 8 scene."""
    random = np.random.default_rng(seed)
    scene = np.zeros((8, 8))
    top, left = random.integers(0, 4, 2)
    scene[top : top + 3, left : left + 4] = random.uniform(0.5, 1, (3, 4))
    rows = HADAMARD if order is None else HADAMARD[order]
    light = np.stack([rows > 0, rows < 0], 1) @ scene.ravel()
    return random.poisson(peak * light[..., None] * writers.decay(bins, 4, bins / 5)).astype(
        np.uint16
    )


PAIRS = measure()
SIGNED = PAIRS[:, 0].astype(float) - PAIRS[:, 1]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "store",
    [
        lambda pairs: pairs,
        lambda pairs: pairs.reshape(128, -1),
        lambda pairs: pairs.reshape(128, -1).T,
        lambda pairs: pairs.transpose(2, 0, 1),
        lambda pairs: pairs.transpose(1, 0, 2),
    ],
)
def test_pairs(tmp_path, store, seed):
    order = np.argsort(-np.abs(measure(seed).astype(int).sum(-1) @ [1, -1])) if seed % 2 else None
    pairs = measure(seed, bins=[32, 64, 128, 256][seed // 2], order=order)
    np.save(tmp_path / "a.npy", store(pairs))
    measurement = read_measurement(tmp_path / "a.npy", bin_width=0.1)
    assert not measurement.signed
    assert_array_equal(measurement.counts, pairs)


@pytest.mark.parametrize("seed", range(8))
def test_differences_in_either_order(tmp_path, seed):
    order = np.argsort(-np.abs(measure(seed).astype(int).sum(-1) @ [1, -1])) if seed % 2 else None
    signed = np.subtract(*measure(seed, 64, order=order).transpose(1, 0, 2), dtype=float)
    for stored in (signed, signed.T):
        np.save(tmp_path / "a.npy", stored)
        measurement = read_measurement(tmp_path / "a.npy", bin_width=0.1)
        assert measurement.signed
        assert_array_equal(measurement.counts, signed)


def test_netflics_files(tmp_path):
    truth = np.ones((8, 8))
    save_mat73(tmp_path / "a.mat", cs_data=SIGNED, intensity_image=truth, lifetime_image=truth)
    assert_array_equal(read_measurement(tmp_path / "a.mat", bin_width=0.03).counts, SIGNED)
    with pytest.raises(ff.InputError, match="--bin-width"):
        read_measurement(tmp_path / "a.mat")
    spectral = np.linspace(1, 2, 16)[:, None, None] * SIGNED
    scipy.io.savemat(tmp_path / "b.mat", {"Meas_TD_EM": spectral.transpose(0, 2, 1)})
    measurement = read_measurement(tmp_path / "b.mat", bin_width=0.03)
    assert measurement.signed
    assert_array_equal(measurement.counts, spectral)


def test_counts_without_a_time_axis(tmp_path):
    totals = PAIRS.sum(-1)
    for stored in (totals, totals.T, totals.ravel()):
        np.save(tmp_path / "a.npy", stored)
        np.savetxt(tmp_path / "a.csv", stored, "%d", ",")
        for name in ("a.npy", "a.csv"):
            measurement = read_measurement(tmp_path / name)
            assert_array_equal(measurement.counts, totals[..., None])
            assert measurement.timing is None


def test_single_sided_patterns_are_not_taken_for_pairs(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).poisson(500 * writers.decay(), (64, 64)))
    with pytest.raises(ff.InputError, match="--layout"):
        read_measurement(tmp_path / "a.npy", bin_width=0.1)
    assert read_measurement(tmp_path / "a.npy", bin_width=0.1, layout="signed").signed


def test_grid_by_sequency(tmp_path):
    natural = scipy.linalg.hadamard(16)
    walsh = natural[np.argsort((np.diff(natural) != 0).sum(1))]
    grid = np.zeros((16, 16))
    grid[:8, :8] = np.random.default_rng(0).normal(size=(8, 8))
    grid[3, 5] = 0
    np.savetxt(tmp_path / "a.txt", grid)
    measurement = read_measurement(tmp_path / "a.txt")
    assert (measurement.size, len(measurement.index), measurement.signed) == (16, 64, True)
    image = measurement.counts[:, 0] @ scipy.linalg.hadamard(256)[measurement.index]
    assert_allclose(image.reshape(16, 16), walsh.T @ grid @ walsh, atol=1e-9)


def test_file_that_describes_itself(tmp_path):
    index = np.arange(64)[::-1]
    facts = {"bin_width": 0.1, "size": 8, "pattern_index": index, "irf": writers.decay(32, 4, 1)}
    for counts, more in ((PAIRS, {}), (PAIRS, {"axes": "PSH"}), (SIGNED, {"signed": True})):
        np.savez(tmp_path / "a.npz", counts=counts, intensity=np.ones((8, 8)), **facts, **more)
        measurement = read_measurement(tmp_path / "a.npz")
        assert_array_equal(measurement.counts, counts)
        assert_array_equal(measurement.index, index)
        assert (measurement.size, measurement.timing.bin_width) == (8, 0.1)


@pytest.mark.parametrize("shape", [(128, 1, 32), (1, 128, 32), (1, 64, 2, 32), (1, 8, 16, 32)])
def test_sdt_with_a_curve_for_each_pattern(tmp_path, shape):
    path = writers.sdt(tmp_path / "a.sdt", list(PAIRS.reshape(shape)))
    assert_array_equal(read_measurement(path).counts, PAIRS)


@pytest.mark.parametrize("first", [0, 1])
def test_ptu_with_a_marker_for_each_pattern(tmp_path, first):
    events = []
    for time, curve in enumerate(PAIRS.reshape(128, 32)):
        photons = [(900 * time, 0, b) for b in writers.photons_of(curve)]
        events += [(900 * time, None, 2), *photons] if first else [*photons, (900 * time, None, 2)]
    measurement = read_measurement(writers.ptu(tmp_path / "a.ptu", events))
    assert_array_equal(measurement.counts, PAIRS)
    assert measurement.timing.period == pytest.approx(12.5)


@pytest.mark.parametrize("shape", [(1, 1, 128), (1, 64, 2), (128, 1, 1), (64, 1, 2)])
def test_ptu_with_a_pixel_or_frame_for_each_pattern(tmp_path, shape):
    ptufile.imwrite(tmp_path / "a.ptu", PAIRS.reshape(*shape, 1, 32), 12.8e-9, 0.4e-9)
    assert_array_equal(read_measurement(tmp_path / "a.ptu").counts, PAIRS)


def test_pattern_index(tmp_path):
    index = np.array([15, 1, 9, 9, 4, 16, 2, 3, 5, 6, 7, 8, 10, 11, 12, 13])
    save_mat73(tmp_path / "a.mat", pat_idx=index[:, None].astype(float))
    np.savetxt(tmp_path / "a.txt", index, header="row")
    np.savetxt(tmp_path / "a.csv", index[None], "%d", ",")
    for name in ("a.mat", "a.txt", "a.csv"):
        assert_array_equal(read_pattern_index(tmp_path / name), index)
    np.save(tmp_path / "a.npy", index / 2)
    with pytest.raises(ff.InputError, match=r"7\.5"):
        read_pattern_index(tmp_path / "a.npy")
