"""Folds of the training rows, and the scores of a model on rows that it has not seen."""

from __future__ import annotations

import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, RepeatedStratifiedKFold
from sklearn.utils.validation import has_fit_parameter

from flimfast.regression.columns import Floats

Rows = NDArray[np.intp]
Fold = tuple[Rows, Rows]

_FOLDS = 5
_GROUP_FOLDS = 10
_WORTH_WORKERS = 8.0  # seconds of work; starting processes takes about two


def stratified_folds(target: Floats, repeats: int, seed: int) -> list[Fold]:
    """Return the paper's repeated folds. A continuous target is stratified by quantile."""
    folds = min(_FOLDS, len(target) // 2)
    _, strata, sizes = np.unique(target, return_inverse=True, return_counts=True)
    if np.median(sizes[strata]) < folds:
        ranks = rankdata(target, method="ordinal").astype(int) - 1
        strata = ranks * min(10, len(target) // folds) // len(target)
    splitter = RepeatedStratifiedKFold(n_splits=folds, n_repeats=repeats, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return list(splitter.split(target, strata))


def group_folds(groups: Rows) -> list[Fold]:
    """Return folds that hold out whole groups, or none where too little would be left."""
    count = len(np.unique(groups))
    if count < 2:
        return []
    folds = list(GroupKFold(min(count, _GROUP_FOLDS)).split(groups, groups=groups))
    return folds if min(len(train) for train, _ in folds) >= 4 else []


def fit(estimator: Any, inputs: Floats, target: Floats, groups: Rows | None) -> Any:
    """Return a fitted copy of an estimator."""
    if groups is not None and has_fit_parameter(estimator, "groups"):
        return clone(estimator).fit(inputs, target, groups=groups)
    return clone(estimator).fit(inputs, target)


@dataclass(frozen=True)
class HeldOut:
    """Predictions for unseen rows."""

    true: Floats
    predicted: Floats
    lower: Floats | None
    upper: Floats | None

    @classmethod
    def of(cls, fitted: Any, inputs: Floats, true: Floats) -> HeldOut:
        has_interval = hasattr(fitted, "predict_interval")
        lower, upper = fitted.predict_interval(inputs) if has_interval else (None, None)
        return cls(true, fitted.predict(inputs), lower, upper)


def scores(parts: list[HeldOut]) -> dict[str, float]:
    """Return R², the mean absolute error and the intervals' coverage over all these rows."""
    true = np.concatenate([part.true for part in parts])
    errors = np.concatenate([part.predicted for part in parts]) - true
    found = {
        "r2": float(1 - np.mean(errors**2) / true.var()) if np.ptp(true) else np.nan,
        "mae": float(np.abs(errors).mean()),
    }
    inside = [
        (part.lower <= part.true) & (part.true <= part.upper)
        for part in parts
        if part.lower is not None and part.upper is not None
    ]
    if inside:
        found["coverage"] = float(np.concatenate(inside).mean())
    return found


def fold_scores(parts: list[HeldOut]) -> dict[str, float]:
    """Return the mean and deviation of the folds' scores, as the paper does."""
    found = scores(parts)
    each = [scores([part]) for part in parts]
    for name in ("r2", "mae"):
        values = np.array([fold[name] for fold in each])
        # A fold with one target value has no R². The score over all rows then stands.
        if not np.isnan(values).any():
            found[name], found[f"{name}_std"] = float(values.mean()), float(values.std())
    return found


def cross_validate(
    estimator: Any,
    inputs: Floats,
    target: Floats,
    groups: Rows | None,
    folds: list[Fold],
    workers: int,
) -> list[HeldOut]:
    """Fit and predict each fold, in several processes where that pays."""
    start = time.perf_counter()
    first = _run_fold(estimator, inputs, target, groups, folds[0])
    slow = (time.perf_counter() - start) * len(folds) > _WORTH_WORKERS
    rest: list[HeldOut] = Parallel(min(workers, len(folds)) if slow else 1)(
        delayed(_run_fold)(estimator, inputs, target, groups, fold) for fold in folds[1:]
    )
    return [first, *rest]


def _run_fold(
    estimator: Any, inputs: Floats, target: Floats, groups: Rows | None, fold: Fold
) -> HeldOut:
    train, test = fold
    fitted = fit(estimator, inputs[train], target[train], None if groups is None else groups[train])
    return HeldOut.of(fitted, inputs[test], target[test])
