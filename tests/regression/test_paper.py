"""The published scores, on the 300 real cells."""

import pytest

from flimfast.io.tables import read_table
from flimfast.regression import make_model, regress


@pytest.fixture(scope="module")
def cells(data):
    return read_table(data / "microalgae" / "features.csv")


def test_linear_and_ridge_give_the_papers_scores(cells):
    result = regress(cells, "concentration*exposure", models="linear,ridge")
    scores = result.scores.set_index("model")
    assert scores["test_r2"].round(3).tolist() == [0.696, 0.756]
    assert scores["test_mae"].round().tolist() == [7436, 6871]
    assert scores["cv_r2"].round(4).tolist() == [0.5511, 0.6680]
    assert scores["cv_mae"].round(1).tolist() == [8247.7, 7064.8]
    assert (scores["group_r2"] < scores["cv_r2"] - 0.03).all()


def test_the_default_split_is_the_papers(cells):
    unsplit = cells.sort_values("sample_id").drop(columns="split")
    result = regress(unsplit, "dosage", models="ridge", repeats=1)
    assert set(result.predictions.index) == set(cells.index[cells["split"] == "test"])
    subset = regress(unsplit, "exposure", models="ridge", where={"concentration": 700}, repeats=1)
    assert subset.scores["test_r2"][0] == pytest.approx(0.83, abs=0.005)


@pytest.mark.parametrize(("name", "published"), [("forest", 0.732), ("boosting", 0.671)])
def test_tree_models_come_close(cells, name, published):
    train, test = (cells[cells["split"] == part] for part in ("train", "test"))
    model = make_model(name).fit(train.iloc[:, 5:], train["dosage"])
    assert model.score(test.iloc[:, 5:], test["dosage"]) == pytest.approx(published, abs=0.03)


def test_auto_beats_the_paper_and_its_intervals_hold(cells):
    scores = regress(cells, "dosage", threads=1).scores.iloc[0]
    assert scores["cv_r2"] >= 0.69
    assert 0.85 <= scores["test_coverage"] <= 0.95
    assert 0.85 <= scores["cv_coverage"] <= 0.95
