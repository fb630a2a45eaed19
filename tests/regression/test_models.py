import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

from flimfast import InputError
from flimfast.io.models import load_model, save_model
from flimfast.regression import make_model, regress
from flimfast.regression.graphs import export
from tests.regression.scenes import dose_table

FIRST_VERSION = Path(__file__).with_name("model-v1.onnx")


def run(graph, inputs):
    outputs = onnxruntime.InferenceSession(graph).run(None, {"inputs": inputs})
    return np.hstack(outputs).T


@pytest.mark.parametrize("name", ["auto", "linear", "ridge", "forest", "boosting", "dense"])
def test_onnx_predicts_as_the_estimator_does(name):
    table = dose_table(120)
    inputs = table.iloc[:, 2:].to_numpy() * [1e4, 1, -1]
    estimator = make_model(name)
    if name in ("forest", "boosting"):
        estimator.set_params(n_estimators=20)
    estimator.fit(inputs[::2], table["dose"][::2])
    expected = [estimator.predict(inputs)]
    if name == "auto":
        expected += estimator.predict_interval(inputs)
    graph = export(estimator)
    onnx.checker.check_model(graph, full_check=True)
    np.testing.assert_allclose(run(graph, inputs), expected, atol=2e-4)


def test_the_cnn_learns_from_shape_alone_and_exports():
    network = pytest.importorskip("flimfast.training.regression").CurveNetwork()
    generator = np.random.default_rng(0)
    lifetimes = generator.uniform(1, 3, 100)
    decays = np.exp(-np.linspace(0, 10, 65) / lifetimes[:, None]) * generator.uniform(
        1, 99, (100, 1)
    )
    network.set_params(epochs=300).fit(decays[:70], lifetimes[:70])
    assert network.score(decays[70:], lifetimes[70:]) > 0.9
    np.testing.assert_allclose(run(export(network), 7 * decays)[0], network.predict(decays), 1e-4)


@pytest.fixture(scope="module")
def model():
    table = dose_table().assign(bin_width=0.05, bins=200)
    return regress(table, "dose", models="ridge", repeats=1).model()


def test_a_saved_model_comes_back_whole(model, tmp_path):
    save_model(tmp_path / "model.onnx", model)
    loaded = load_model(tmp_path)
    for name in ("name", "target", "features", "ranges", "settings", "coverage", "scores"):
        assert getattr(loaded, name) == getattr(model, name)
    table = dose_table(seed=1)
    pd.testing.assert_frame_equal(loaded.predict(table.iloc[:, ::-1]), model.predict(table))


def test_the_first_format_still_opens():
    model = load_model(FIRST_VERSION)
    assert (model.name, model.target, model.coverage) == ("auto", "dose", 0.9)
    assert (model.settings.bin_width, model.settings.bins, len(model.settings.irf)) == (
        0.05,
        16,
        16,
    )
    row = pd.DataFrame({"counts_avg": [1100], "fit_rate": [2.0], "fit_const": [500]})
    found = model.predict(row).loc[0, ["prediction", "lower", "upper"]]
    assert found.tolist() == pytest.approx([59.1324, 50.1003, 68.1645], abs=1e-3)


def test_inputs_outside_the_training_range_are_flagged(model):
    table = pd.DataFrame({"counts_avg": 1100, "fit_rate": [2, 9, np.nan], "fit_const": 500})
    found = model.predict(table)
    assert found["outside_training_range"].tolist() == [False, True, True]
    assert found["outside_features"].tolist() == ["", "fit_rate", "fit_rate"]
    assert found["prediction"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize(("bin_width", "bins"), [(0.025, 200), (0.05, 100)])
def test_features_made_another_way_are_refused(model, bin_width, bins):
    with pytest.raises(InputError, match="was trained with bin"):
        model.predict(dose_table().assign(bin_width=bin_width, bins=bins))


def edit_record(**changes):
    def edit(proto):
        (entry,) = proto.metadata_props
        entry.value = json.dumps(json.loads(entry.value) | changes)

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (edit_record(format_version=2), "Upgrade flimfast"),
        (edit_record(features=["fit_rate"]), "damaged"),
        (edit_record(ranges=None), "damaged"),
        (lambda proto: proto.ClearField("metadata_props"), "not a model from"),
        (lambda proto: proto.graph.node.add(op_type="Loop"), "a Loop step"),
        (lambda proto: proto.graph.initializer[0].external_data.add(key="location"), "a link"),
    ],
)
def test_foreign_models_are_refused(edit, message, tmp_path):
    proto = onnx.load(FIRST_VERSION)
    edit(proto)
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


@pytest.mark.parametrize("content", [b"", pickle.dumps([1]), FIRST_VERSION.read_bytes()[:999]])
def test_other_files_are_refused(content, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(InputError, match="not a model from"):
        load_model(tmp_path)
