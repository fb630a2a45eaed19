import gzip

import numpy as np
import pytest

import flimfast as ff
from flimfast.batch.simulate import read_glyphs
from flimfast.cli import main
from tests.singlepixel.scenes import PHOTONS, Scene, patch_means

LIFETIME = "mean_lifetime_intensity_weighted_ns"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code or 0

    return call


def test_simulate_then_reconstruct(command):
    assert command("simulate -o sim --scenes 2 --size 16 --peak 500 900 --jitter 0.1") == 0
    assert command("reconstruct sim/simulated.npz --method tv --decays -o out") == 0
    (result,), truth = ff.load("out"), np.load("sim/simulated.npz")
    bright = truth["true_intensity"] > 200
    assert np.median(np.abs(result.maps[LIFETIME] - truth["true_lifetime"])[bright]) < 0.03
    assert result.found["method"] == "tv"
    assert result.arrays["decays"].shape == (2, 16, 16, 256)


def test_simulate_keeps_other_files_and_its_limits(command):
    assert command("simulate -o a.npz --size 8 --scan") == 0
    before = ff.read("a.npz").counts
    assert before.shape == (8, 8, 256)
    assert command("simulate -o a.npz --size 8 --scan") == 0
    for wrong in ("a.npz --seed 1", "b.npz --scenes 99999", "b.npz --size 9", "b.npz --peak 9 1"):
        assert command(f"simulate -o {wrong}") == 2
    np.testing.assert_array_equal(ff.read("a.npz").counts, before)


def test_an_instruments_own_files(command):
    scene, rng = Scene(), np.random.default_rng(0)
    exposure, flat = rng.uniform(1, 2, 160), np.tile(np.linspace(0.5, 1.5, 16), (16, 1))
    dark = 3e3 * scene.irf + 5
    means = (scene.means(scene.cube * flat[..., None]) + dark) * exposure[:, None, None]
    rows = ff.Patterns.by_frequency(16).index
    files = {"counts": rng.poisson(means), "index": rows % 16 * 16 + rows // 16 + 1.0}
    files |= {"irf": scene.irf, "dark": dark, "flat": flat, "exposure": exposure}
    for name, array in files.items():
        np.save(name, array)
    options = " ".join(f"--{name} {name}.npy" for name in files if name != "counts")
    line = f"reconstruct counts.npy {options} --bin-width {12.5 / 256} --period 12.5 --method tv"
    assert command(f"{line} -o out") == 2
    assert command(f"{line} --base 1 --column-major -o out") == 0
    maps = ff.load("out")[0].maps
    np.testing.assert_allclose(patch_means(maps[LIFETIME]), scene.lifetimes, rtol=0.02)
    np.testing.assert_allclose(patch_means(maps["intensity"]), PHOTONS, rtol=0.04)

    np.save("dark", dark * exposure[:, None, None] * np.ones((2, 1)))
    assert command(f"{line} --base 1 --column-major --lifetimes 0.4,1.2 -o two") == 0
    fractions = patch_means(ff.load("two")[0].maps["amplitude_fraction_1"])
    np.testing.assert_allclose(fractions[:2], [1, 0], atol=0.03)


def test_the_order_of_a_plain_array_is_found_and_its_size_is_asked_for(command, capsys):
    scene = Scene(patterns=ff.Patterns.by_frequency(16))
    np.save("whole", scene.counts().sum(axis=-1))
    assert command("reconstruct whole.npy --method direct -o out") == 0
    (result,) = ff.load("out")
    assert result.found["order"] == "diagonal"
    np.testing.assert_allclose(result.maps["intensity"], scene.intensity, atol=150)
    np.save("part", np.load("whole.npy")[:100])
    assert command("reconstruct part.npy -o part") == 1
    assert "--size" in "".join(capsys.readouterr())
    for wrong in ("--method x", "--size 20", "--order x", "--lifetimes 1", "--irf missing.txt"):
        assert command(f"reconstruct part.npy {wrong} -o wrong") == 2


def test_mnist_files(tmp_path):
    glyphs = np.random.default_rng(0).integers(0, 256, (3, 28, 28), np.uint8)
    stored = np.array([0x803, 3, 28, 28], ">u4").tobytes() + glyphs.tobytes()
    for name, content, expected in (
        ("t10k-images-idx3-ubyte", stored, glyphs),
        ("emnist-letters-images-idx3-ubyte.gz", gzip.compress(stored), glyphs.swapaxes(1, 2)),
    ):
        (tmp_path / name).write_bytes(content)
        np.testing.assert_array_equal(read_glyphs(tmp_path / name), expected)
        (tmp_path / name).write_bytes(content[:-100])
        with pytest.raises(ff.InputError, match="whole IDX"):
            read_glyphs(tmp_path / name)
    np.savez(tmp_path / "digits.npz", images=glyphs)
    np.testing.assert_array_equal(read_glyphs(tmp_path / "digits.npz"), glyphs)
