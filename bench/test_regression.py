"""Features beside a curve_fit loop, `regress` beside the paper's forest, and the plumbing."""

import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score

import flimfast as ff
from flimfast.cli import main
from flimfast.io.tables import read_table
from flimfast.io.writing import write_csv
from flimfast.regression import make_model, regress
from flimfast.regression.validation import stratified_folds
from tests.reference.features import paper_features
from tests.regression.scenes import ALGAE_TIMING, algae_decays, dose_table


@pytest.mark.parametrize(("count", "target"), [(10_000, 50), (301, None), (1, None)])
def test_features(compare, record, timed, count, target):
    decays = algae_decays(count if timed else min(count, 500))
    some = decays[: 50 if timed else 10]

    def loop():
        return pd.DataFrame([paper_features(decay, 0.008) for decay in some])

    for lifetimes, what in ((False, "The paper's features"), (True, "All features")):
        compare(
            f"{what}, {count:,} x 1,646 bins",
            lambda lifetimes=lifetimes: ff.decay_features(
                decays, ALGAE_TIMING, lifetimes=lifetimes
            ),
            peer=loop,
            peer_name="curve_fit loop",
            target=target,
            peer_share=len(some) / len(decays),
        )
    expected = loop()
    found = ff.decay_features(some, ALGAE_TIMING, lifetimes=False)[expected.columns]
    difference = np.abs(found / expected - 1).to_numpy().max()
    assert difference < 1e-3
    if target:
        record("Features: largest difference from curve_fit", 100 * difference, "%", at_most=0.1)


def test_default_regression(record, data, timed, tmp_path):
    path = data / "microalgae" / "features.csv"
    train = read_table(path).query("split == 'train'")
    inputs, target = train.iloc[:, 5:].to_numpy(), train["dosage"].to_numpy()
    folds = stratified_folds(target, 10, seed=1)[: 3 if timed else 1]
    quick = [] if timed else ["--repeats", "1"]

    # Both take seconds, so one run of each is enough.
    start = time.perf_counter()
    with pytest.raises(SystemExit, match="0"):
        main(["regress", str(path), "--target", "dosage", "-o", str(tmp_path), *quick])
    middle = time.perf_counter()
    cross_val_score(make_model("forest"), inputs, target, cv=folds)
    forest = (time.perf_counter() - middle) * 50 / len(folds)
    work = "flimfast regress with its report, beside 50 folds of the paper's forest"
    record(work, forest / (middle - start), "x", at_least=1)


def test_saved_model(compare, timed):
    result = regress(dose_table(300), "dose", repeats=1)
    model, fitted = result.model(), result.estimators["auto"]
    for rows in (20_000, 1):
        table = dose_table(rows if timed else min(rows, 100), seed=1)
        compare(
            f"Predictions of a saved model, {rows:,} row(s)",
            partial(model.predict, table),
            peer=lambda table=table: fitted.predict_interval(table[[*model.features]].to_numpy()),
            peer_name="the fitted estimator",
        )


def test_saved_linear_model(compare):
    result, table = regress(dose_table(300), "dose", models=["linear"]), dose_table(20_000, seed=1)
    model, fitted = result.model("linear"), result.estimators["linear"]
    compare(
        "Predictions of a saved linear model, 20,000 rows",
        lambda: model.predict(table),
        lambda: fitted.predict(table[[*model.features]].to_numpy()),
        "the fitted estimator, with no range check",
    )


def test_tables(compare, timed, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(5_000 if timed else 100, 35)))
    table = table.add_prefix("feature").assign(file="cell.ptu")
    path, rows = tmp_path / "table.csv", table.to_dict("records")
    compare(
        "Write a table, 5,000 x 36",
        lambda: write_csv(path, rows),
        peer=lambda: table.to_csv(tmp_path / "peer.csv", index=False),
        peer_name="pandas",
    )
    compare(
        "Read a table, 5,000 x 36",
        lambda: read_table(path),
        peer=lambda: pd.read_csv(path),
        peer_name="pandas, which needs a clean file",
    )
