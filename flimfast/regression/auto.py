"""The default model: an average chosen by cross-validation, with a prediction interval."""

from __future__ import annotations

import math
from functools import reduce
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import GroupKFold, KFold
from sklearn.utils.validation import check_is_fitted, validate_data

from flimfast.errors import InputError
from flimfast.regression.columns import Floats
from flimfast.regression.graphs import Graph
from flimfast.regression.members import GaussianProcess, Member, RandomisedTrees, TunedRidge
from flimfast.regression.scaling import spread


class AutoRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Average a Gaussian process, ridge regression and randomised trees, or the best of them.

    Features are compressed by ``sign(x) log(1 + 10 |x| / median|x|)`` and standardised. Five-fold
    cross-validation on the rows given to `fit` chooses the members, and its residuals set the
    interval. Where the smallest training target is exactly 0, as for doses with a control,
    nothing below 0 is predicted.

    Parameters
    ----------
    coverage
        The share of new rows that `predict_interval` should contain.
    random_state
        Seed of the folds and the trees.

    Examples
    --------
    >>> x = np.linspace(1, 2, 60)[:, None]
    >>> y = x[:, 0] + np.random.default_rng(0).normal(0, 0.05, 60)
    >>> lower, upper = AutoRegressor().fit(x, y).predict_interval([[1.5]])
    >>> bool(1.3 < lower[0] < 1.5 < upper[0] < 1.7)
    True
    """

    def __init__(self, coverage: float = 0.9, random_state: int | None = 1) -> None:
        self.coverage = coverage
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Choose and fit the members. With ``groups``, the interval is that for a new group."""
        if not 0 < self.coverage < 1:
            raise InputError(f"coverage must lie between 0 and 1, not {self.coverage}.")
        inputs, target = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=4
        )
        typical = np.median(np.abs(inputs), axis=0)
        self.knee_ = np.where(typical > 0, typical / 10, spread(inputs))
        compressed = self._compress(inputs)
        self.centre_, self.spread_ = compressed.mean(axis=0), spread(compressed)
        self.offset_, self.unit_ = float(target.mean()), float(spread(target))
        self.floor_ = 0.0 if target.min() == 0 else -math.inf
        inputs = (compressed - self.centre_) / self.spread_
        target = (target - self.offset_) / self.unit_

        members: dict[str, Member] = {
            "Gaussian process": GaussianProcess(inputs, target),
            "ridge": TunedRidge(inputs, target),
            "randomised trees": RandomisedTrees(inputs, target, self.random_state),
        }
        held_out = {name: np.empty(len(target)) for name in members}
        count = 0 if groups is None else len(np.unique(groups))
        if count > 2:
            folds = GroupKFold(min(5, count)).split(inputs, groups=groups)
        else:
            folds = KFold(min(5, len(target)), shuffle=True, random_state=self.random_state)
            folds = folds.split(inputs)
        for train, test in folds:
            for name, member in members.items():
                refitted = member.refit(inputs[train], target[train])
                held_out[name][test] = refitted.predict(inputs[test])
        chosen = _choose(held_out, target)
        self.members_ = {name: members[name] for name in chosen}
        self._calibrate(np.mean([held_out[name] for name in chosen], axis=0), target)
        return self

    def _compress(self, inputs: Floats) -> Floats:
        return np.asarray(np.sign(inputs) * np.log1p(np.abs(inputs) / self.knee_))

    def _calibrate(self, held_out: Floats, target: Floats) -> None:
        """Set a conformal half-width that is linear in the prediction, as errors often are."""
        errors = np.abs(target - held_out)
        typical = max(float(errors.mean()), 1e-12)
        centred = held_out - held_out.mean()
        spread = max(float(centred @ centred), 1e-12)
        # A few rows cannot show a trend.
        slope = centred @ errors / spread if len(errors) >= 50 else 0.0
        self.width_ = np.array([slope, typical - slope * held_out.mean(), typical / 2])
        ratios = np.sort(errors / self._half_width(held_out))
        rank = min(math.ceil((len(ratios) + 1) * self.coverage), len(ratios))
        self.width_ *= ratios[rank - 1]

    def _half_width(self, mean: Floats) -> Floats:
        slope, offset, least = self.width_
        return np.asarray(np.maximum(slope * mean + offset, least))

    def _mean(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        inputs = validate_data(self, X, dtype=np.float64, reset=False)
        inputs = (self._compress(inputs) - self.centre_) / self.spread_
        return np.asarray(np.mean([each.predict(inputs) for each in self.members_.values()], 0))

    def _in_units(self, value: Floats) -> Floats:
        return np.maximum(value * self.unit_ + self.offset_, self.floor_)

    def predict(self, X: ArrayLike) -> Floats:
        """Return one prediction for each row."""
        return self._in_units(self._mean(X))

    def predict_interval(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of each row's prediction interval."""
        mean = self._mean(X)
        half = self._half_width(mean)
        return self._in_units(mean - half), self._in_units(mean + half)

    def to_graph(self, graph: Graph, inputs: str) -> dict[str, str]:
        """Add `predict` and `predict_interval` to an ONNX graph."""
        size = graph("Log", graph("Add", graph("Div", graph("Abs", inputs), self.knee_), 1.0))
        compressed = graph("Mul", graph("Sign", inputs), size)
        scaled = graph("Div", graph("Sub", compressed, self.centre_), self.spread_)
        parts = [member.to_graph(graph, scaled) for member in self.members_.values()]
        mean = graph("Div", reduce(lambda a, b: graph("Add", a, b), parts), float(len(parts)))
        slope, offset, least = self.width_
        half = graph("Max", graph("Add", graph("Mul", mean, slope), offset), least)
        outputs = {
            "prediction": mean,
            "lower": graph("Sub", mean, half),
            "upper": graph("Add", mean, half),
        }
        return {
            name: graph(
                "Max", graph.affine(value, np.array([self.unit_]), self.offset_), self.floor_
            )
            for name, value in outputs.items()
        }


def _choose(held_out: dict[str, Floats], target: Floats) -> tuple[str, ...]:
    """Return all members, unless fewer are better by two standard errors.

    The luckiest of several near-equal models predicts worse than their average.
    """
    squares = {
        names: (np.mean([held_out[name] for name in names], axis=0) - target) ** 2
        for size in range(1, len(held_out) + 1)
        for names in combinations(held_out, size)
    }
    everyone = tuple(held_out)

    def clearly_better(names: tuple[str, ...]) -> bool:
        gain = squares[everyone] - squares[names]
        # A member that is wild on a few rows makes the gain uncertain, however large it is.
        halved = gain.mean() > squares[names].mean()
        return bool(halved or gain.mean() > 2 * gain.std() / math.sqrt(len(gain)))

    better = filter(clearly_better, squares)
    return min(better, key=lambda names: float(squares[names].mean()), default=everyone)
