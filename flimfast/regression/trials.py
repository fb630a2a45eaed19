"""One model on one set of samples: its inputs, its fit and its scores."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from flimfast.regression import validation
from flimfast.regression.columns import Floats
from flimfast.regression.samples import Samples
from flimfast.regression.validation import HeldOut

_FIRST_COLUMNS = ["model", "test_r2", "test_mae", "cv_r2", "cv_mae"]
_REPEATED_ROWS = 5000  # repeats of a larger table only cost time: its folds already agree


def reads_decays(estimator: Any) -> bool:
    return getattr(estimator, "reads_decays", False)


def features_of(estimator: Any, samples: Samples) -> tuple[str, ...]:
    if reads_decays(estimator):
        return ()
    # A network forms its own products, so the paper gives it the plain features only.
    plain = tuple(name for name in samples.features if "*" not in name)
    return plain if plain and getattr(estimator, "is_network", False) else samples.features


def inputs_of(estimator: Any, samples: Samples) -> Floats:
    if samples.decays is not None and reads_decays(estimator):
        return samples.decays
    return samples.inputs[:, list(map(samples.features.index, features_of(estimator, samples)))]


@dataclass(frozen=True)
class Trial:
    """A fitted model, its predictions of the test rows, and its row of the scores table."""

    name: str
    fitted: Any
    test: HeldOut
    scores: dict[str, Any]


def try_model(
    name: str, estimator: Any, samples: Samples, repeats: int | None, seed: int, workers: int
) -> Trial:
    """Fit a model to the training rows, and score it on the test rows and in each fold."""
    train, test = ~samples.test, samples.test
    inputs = inputs_of(estimator, samples)
    groups = None if samples.groups is None else samples.groups[train]
    training = (estimator, inputs[train], samples.target[train], groups)
    if repeats is None:
        usual = int(np.clip(_REPEATED_ROWS // train.sum(), 1, 10))
        repeats = 1 if getattr(estimator, "is_network", False) else usual
    stratified = validation.stratified_folds(samples.target[train], repeats, seed)
    grouped = validation.group_folds(_held_out_groups(samples))

    start = time.perf_counter()
    fitted = validation.fit(*training)
    seconds = time.perf_counter() - start
    tested = HeldOut.of(fitted, inputs[test], samples.target[test])
    parts = validation.cross_validate(*training, stratified + grouped, workers)
    found = {
        "test": validation.scores([tested]),
        "cv": validation.fold_scores(parts[: len(stratified)]),
        "group": validation.scores(parts[len(stratified) :]) if grouped else {},
    }
    flat = {f"{rows}_{key}": value for rows in found for key, value in found[rows].items()}
    row = dict.fromkeys(_FIRST_COLUMNS) | {"model": name, **flat, "fit_seconds": seconds}
    return Trial(name, fitted, tested, row)


def _held_out_groups(samples: Samples) -> validation.Rows:
    """Return the training rows' groups: the known ones, or else shared target values."""
    train = ~samples.test
    if samples.groups is not None:
        return samples.groups[train]
    values, codes = np.unique(samples.target[train], return_inverse=True)
    return codes if 2 < len(values) < len(codes) else np.zeros_like(codes)
