"""Both networks train for a few steps, resume, export, and then reconstruct."""

import numpy as np
import pytest

import flimfast as ff
from flimfast.cli import main
from flimfast.singlepixel.simulate import Instrument, glyph_scenes

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

from flimfast.training import export, net_model, networks  # noqa: E402
from flimfast.training.loop import Course, read_checkpoint, train  # noqa: E402
from flimfast.training.net_course import NetCourse  # noqa: E402
from flimfast.training.netflics_course import NetFlicsCourse, Optics  # noqa: E402

SMALL = Instrument(8, 25, 16, ff.Timing(0.5, 12.5))
CPU = torch.device("cpu")
GLYPHS = networks.with_letters(None, 16)


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["train", *map(str, arguments)])
    return stop.value.code


def netflics_course(recipe, seed=0, scenes=32):
    decays = SMALL.decays(np.geomspace(0.3, 1.5, 48)).astype(np.float32)
    optics = Optics(SMALL.patterns.matrix().astype(np.float32), decays, (0.3, 1.5))
    return NetFlicsCourse(optics, GLYPHS, CPU, seed, recipe, (scenes, 32), batch=16, width=8)


def test_net_trains_exports_and_reconstructs_at_another_size(tmp_path, monkeypatch):
    monkeypatch.setattr(net_model, "STAGES", 2)  # each stage adds seconds to the export
    assert run("net", "-o", tmp_path, "--epochs", 1, "--steps", 3, "--batch", 2) == 0
    assert (tmp_path / "net.html").read_text(encoding="utf-8").count("<img") == 2
    instrument, rng = Instrument(64, 4096, 16, SMALL.timing), np.random.default_rng(0)
    intensity, lifetime = glyph_scenes(rng, 1, 64, peak=(1e4, 1e4))
    given = instrument.measure(intensity, lifetime, rng), SMALL.timing, instrument.patterns
    result = ff.reconstruct(*given, instrument.irf, "net", model=tmp_path / "net.onnx")
    # Hardly trained, the network still keeps to complete measurements.
    assert np.abs(result.intensity - intensity).mean() < 0.01 * intensity.max()


def test_netflics_trains_for_the_users_instrument(tmp_path, capsys):
    np.savetxt(tmp_path / "irf.txt", 1e4 * SMALL.irf)
    options = ["--size=8", "--patterns=25", "--bin-width=0.5", "--width=8", "--epochs=2"]
    options += ["--scenes", 32, 12]
    assert run("netflics", "-o", tmp_path, "--irf", tmp_path / "irf.txt", *options) == 0
    assert "Epoch 2: intensity MAE" in capsys.readouterr().err
    assert (tmp_path / "netflics.html").read_text(encoding="utf-8").count("<img") == 3
    counts = SMALL.measure(np.full((8, 8), 100.0), 1.0, np.random.default_rng(0))
    given = counts, SMALL.timing, SMALL.patterns, SMALL.irf
    result = ff.reconstruct(*given, "netflics", model=tmp_path / "netflics.onnx")
    assert np.isfinite(result.intensity).all()
    with pytest.raises(ff.InputError, match="holds the network 'netflics'"):
        ff.reconstruct(*given, "net", model=tmp_path / "netflics.onnx")


@pytest.mark.parametrize("recipe", ["paper", "quick"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, recipe):
    def interrupt(progress):
        if progress.epoch == 1:
            raise KeyboardInterrupt

    whole, resumed = netflics_course(recipe), netflics_course(recipe)
    expected = train(whole, tmp_path / "whole.npz", epochs=4)
    with pytest.raises(KeyboardInterrupt):
        train(netflics_course(recipe), tmp_path / "cut.npz", epochs=4, progress=interrupt)
    assert train(resumed, tmp_path / "cut.npz", epochs=4).epochs == expected.epochs
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())
    with pytest.raises(ff.InputError, match=r"other settings \(seed\)"):
        train(netflics_course(recipe, seed=1), tmp_path / "cut.npz", epochs=4)


@pytest.mark.parametrize("recipe", ["paper", "quick"])
def test_both_recipes_learn(tmp_path, recipe):
    course = netflics_course(recipe, scenes=320)
    differences, _, lifetime = next(course.held_out(16, key=1))
    before = (course.model(differences)[1] - lifetime).square().mean()
    train(course, tmp_path / "run.npz", epochs=4)
    assert (course.model(differences)[1] - lifetime).square().mean() < 0.8 * before


def test_the_papers_rate_halves_every_ten_epochs():
    course = netflics_course("paper")
    for epoch, rate in (9, 1e-3), (10, 5e-4), (25, 2.5e-4):
        next(course.steps(epoch, lambda: 0.0))
        assert course.optimiser.param_groups[0]["lr"] == rate


def test_training_stops_ten_epochs_after_the_best_and_keeps_it(tmp_path):
    class Counting(Course):
        model, settings, steps_per_epoch, patience = torch.nn.Linear(1, 1), {}, 1, 10

        def steps(self, epoch, share):
            self.model.bias.data.fill_(epoch)
            yield {"lifetime_mae": torch.zeros(())}

        def validate(self):
            return {"lifetime_mae": abs(self.model.bias.item() - 3)}

        def optimiser_state(self):
            return {}

    history = train(course := Counting(), tmp_path / "run.npz", epochs=100)
    assert (len(history.epochs), history.best_epoch, course.model.bias.item()) == (14, 3, 3)


def test_every_weight_of_net_learns():
    course = NetCourse(GLYPHS, CPU, seed=0, batch=2, steps_per_epoch=3, rate=1e-3)
    course.optimiser.decay = 0
    before = {name: weight.clone() for name, weight in course.model.named_parameters()}
    list(course.steps(0, lambda: 0.1))
    assert [n for n, w in course.model.named_parameters() if torch.equal(w, before[n])] == []


@pytest.mark.parametrize("size", [16, 32])
def test_training_spectra_are_the_truth_plus_unit_noise(size):
    course = NetCourse(GLYPHS, CPU, seed=0, batch=8, steps_per_epoch=1, rate=1e-3)
    spectrum, precision, _, intensity, shape, _ = course.validation_batch(size)
    truth = course.walsh[size] @ torch.cat([intensity, intensity * shape], 1) @ course.walsh[size]
    squares = ((spectrum - truth) ** 2 * precision).sum((2, 3)) / (precision > 0).sum((2, 3))
    np.testing.assert_allclose(squares.median(0).values, 1, atol=0.15)


def test_an_export_that_differs_is_refused(tmp_path, monkeypatch):
    class Wide(torch.nn.Linear):
        def forward(self, values):
            return (super().forward(values),)

    def spoil(graph):
        graph.initializer[0].raw_data = bytes(len(graph.initializer[0].raw_data))

    monkeypatch.setattr(export, "_halve_weights", spoil)
    examples = [{"values": torch.ones(2, 4)}]
    with pytest.raises(RuntimeError, match="differs from PyTorch"):
        export.export(Wide(4, 4), examples, {"values": (0,)}, ["y"], {}, tmp_path / "wide.onnx")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("unet", "net or netflics"),
        ("net --bin-width 0.1", "--bin-width is not an option for net"),
        ("net --epochs 0", "epochs must be above zero"),
        ("netflics --recipe slow", "recipe must be"),
        ("netflics --lifetimes 2 1", "the smaller first"),
        ("netflics --size 256", "first layer would have"),
        ("netflics --patterns 2000", "1 to 1024 patterns"),
    ],
)
def test_a_wrong_call_names_its_cause(tmp_path, capsys, arguments, cause):
    assert run(*arguments.split(), "-o", tmp_path / "out") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_strangers_files_are_neither_replaced_nor_unpickled(tmp_path):
    (tmp_path / "netflics.onnx").write_text("mine")
    with pytest.raises(ff.InputError, match="Choose another folder"):
        networks.train_netflics(tmp_path, SMALL, GLYPHS, width=8)
    assert (tmp_path / "netflics.onnx").read_text() == "mine"
    np.savez(tmp_path / "objects.npz", record=np.array([{}], object))
    with pytest.raises(ff.InputError, match="not a training checkpoint"):
        read_checkpoint(tmp_path / "objects.npz")
