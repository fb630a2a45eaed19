import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

from flimfast import InputError
from flimfast.regression import AutoRegressor, DenseNetwork, regress
from flimfast.regression.dense import _forward, _gradients
from tests.regression.scenes import dose_table


def test_only_decay_features_are_predictors():
    table = dose_table().rename(columns={"counts_avg": "Counts Avg"})
    table["fit_rate"] = np.random.default_rng(1).permutation(table["fit_rate"])
    result = regress(table, "dose", models="ridge")
    assert result.samples.features == ("counts_avg", "fit_rate", "fit_const")
    assert result.scores["cv_r2"][0] < 0.1
    assert any("No model predicts" in note for note in result.notes)
    assert regress(table, "dose", features="sample_id", models="ridge").scores["cv_r2"][0] > 0.9


def test_a_feature_as_the_target_is_no_predictor():
    table = dose_table().assign(**{"counts_avg*fit_rate": lambda t: t.counts_avg * t.fit_rate})
    result = regress(table, "fit_rate", models="ridge", repeats=1)
    assert result.samples.features == ("counts_avg", "fit_const")


def test_test_rows_have_no_effect_on_any_model():
    table = dose_table(40).assign(split=["train", "train", "train", "test"] * 10)
    changed = table.copy()
    changed.loc[table["split"] == "test", ["dose", "fit_rate", "counts_avg"]] *= -50
    first, second = (regress(t, "dose", models="auto,dense", repeats=1) for t in (table, changed))
    pd.testing.assert_frame_equal(first.scores.filter(like="cv_"), second.scores.filter(like="cv_"))
    for name in ("auto", "dense"):
        assert first.model(name).graph == second.model(name).graph
        assert first.model(name).ranges == second.model(name).ranges


@pytest.mark.parametrize("how", ["named", "file", "target"])
def test_holding_out_groups_exposes_a_model_that_only_recognises_cultures(how):
    generator = np.random.default_rng(0)
    culture = np.repeat(np.arange(20), 6)
    table = pd.DataFrame(
        {
            "file" if how == "file" else "culture": culture,
            "dose": generator.uniform(0, 100, 20)[culture],
            "fit_rate": generator.permutation(20)[culture] + generator.normal(0, 0.01, 120),
        }
    )
    groups = "culture" if how == "named" else None
    result = regress(table, "dose", models=KNeighborsRegressor(1), groups=groups, repeats=1)
    assert result.scores["cv_r2"][0] > 0.9
    assert result.scores["group_r2"][0] < 0.2
    test = result.samples.test
    assert set(culture[test]).isdisjoint(culture[~test]) == (how != "target")


@pytest.mark.parametrize("seed", range(2))
def test_the_test_groups_span_the_target(seed):
    table = dose_table().assign(culture=np.arange(60) // 3)
    result = regress(table, "dose", models="ridge", groups="culture", repeats=1, seed=seed)
    assert np.unique(table["culture"][result.samples.test] // 5).tolist() == [0, 1, 2, 3]


def test_importances_find_the_feature_that_matters():
    importances = regress(dose_table(), "dose", models="ridge").importances.set_index("feature")
    assert importances[["gini", "permutation"]].idxmax().tolist() == ["fit_rate", "fit_rate"]
    assert importances["gini"].sum() == pytest.approx(1)


def test_each_subset_is_scored_as_if_alone():
    table = dose_table(63).assign(day=[1, 2] * 30 + [3] * 3)
    result = regress(table, "dose", models="ridge", each="day", repeats=1)
    alone = regress(table, "dose", models="ridge", where={"Day": "2.0"}, repeats=1)
    assert result.subsets["day"].tolist() == [1, 2]
    assert result.subsets["cv_mae"][1] == alone.scores["cv_mae"][0]
    assert any("day = 3" in note for note in result.notes)


def test_rows_with_gaps_are_named():
    table = dose_table()
    table.loc[4, "dose"] = table.loc[9, "fit_rate"] = np.nan
    result = regress(table, "dose", models="ridge", repeats=1)
    assert len(result.samples.table) == 58
    assert result.notes == ("Left out, with no dose: row 4.", "Left out, with no fit_rate: row 9.")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.drop(columns="dose"), {}, "no column 'dose'. It has sample_id"),
        (lambda t: t.assign(fit_rate=["fast", *t.fit_rate[1:]]), {}, "'fit_rate'.*row 0.*'fast'"),
        (lambda t: t.assign(dose=np.inf), {}, "'dose' must hold numbers"),
        (lambda t: t[:9], {}, "Too few rows: 9"),
        (lambda t: t.assign(dose=1), {}, "the same in every training row"),
        (lambda t: t[["dose", "sample_id"]], {}, "no decay features"),
        (lambda t: t, {"features": "dose*fit_rate"}, "part of the target"),
        (lambda t: t, {"models": "svm"}, "no model 'svm'"),
        (lambda t: t, {"split": "sample_id"}, "'train' or 'test'"),
        (lambda t: t, {"where": {"sample_id": 99}}, "No row has sample_id = 99"),
        (lambda t: t.assign(day=1), {"groups": "day"}, "Too few groups"),
        (lambda t: t.assign(file="a", channel=[1, 2] * 30), {}, "--where channel=1"),
        (lambda t: t.assign(bins=64, bin_width=[1, 2] * 30), {}, "different bin_width"),
    ],
)
def test_bad_tables_are_refused_by_name(change, options, message):
    with pytest.raises(InputError, match=message):
        regress(change(dose_table()), "dose", **options)


def test_the_smallest_table_works():
    result = regress(dose_table(10), "dose", models="auto,ridge,dense", repeats=1)
    assert np.isfinite(result.scores[["test_mae", "cv_r2"]]).all(axis=None)


@pytest.mark.parametrize("rows", [250, 1500])
def test_auto_learns_a_curve_and_covers_new_rows_at_both_ends(rows):
    generator = np.random.default_rng(0)
    inputs = generator.uniform(1, 3, (rows + 4000, 3))
    truth = np.sin(2 * inputs[:, 0]) + inputs[:, 1] ** 2 + 1
    target = truth * generator.normal(1, 0.05, len(truth))
    model = AutoRegressor().fit(inputs[:rows], target[:rows])
    assert model.score(inputs[rows:], truth[rows:]) > 0.99
    lower, upper = model.predict_interval(inputs[rows:])
    inside = (lower <= target[rows:]) & (target[rows:] <= upper)
    for half in (truth[rows:] < 5, truth[rows:] >= 5):
        assert 0.84 < inside[half].mean() < 0.96


def test_autos_interval_widens_for_new_groups():
    generator = np.random.default_rng(0)
    groups = np.repeat(np.arange(15), 8)
    inputs = generator.normal(5, 1, (15, 4))[groups] + generator.normal(0, 0.01, (120, 4))
    target = generator.normal(0, 1, 15)[groups]
    widths = [
        np.diff(AutoRegressor().fit(inputs, target, known).predict_interval(inputs), axis=0).mean()
        for known in (None, groups)
    ]
    assert widths[1] > 5 * widths[0]


@pytest.mark.parametrize("offset", [0, -500, 1e6])
def test_the_dense_network_fits_targets_of_any_sign_and_size(offset):
    table = dose_table(100)
    inputs, target = table[["fit_rate", "counts_avg"]], table["dose"] + offset
    assert DenseNetwork().fit(inputs, target).score(inputs, target) > 0.98


def test_the_dense_networks_gradients_match_differences():
    generator = np.random.default_rng(0)
    weights = [generator.normal(0.3, 1, shape) for shape in ((3, 4), 4, 4, 1)]
    inputs, target = generator.normal(size=(20, 3)), generator.normal(size=20)
    for index, gradient in enumerate(_gradients(weights, inputs, target)):
        step = 1e-6 * generator.normal(size=gradient.shape)
        losses = []
        for sign in (1, -1):
            moved = [w + sign * step if k == index else w for k, w in enumerate(weights)]
            losses.append(np.mean((_forward(moved, inputs)[1] - target) ** 2))
        assert (losses[0] - losses[1]) / 2 == pytest.approx((gradient * step).sum(), rel=1e-4)
