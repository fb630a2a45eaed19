"""Which features a prediction rests on."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from flimfast.regression.columns import Floats

_SHUFFLED_ROWS = 2000  # about this many predictions for each feature


def gini_importances(fitted: list[Any], inputs: Floats, target: Floats, seed: int) -> Floats:
    """Return the impurity importances of the forest among the models, or else of a quick one."""
    for estimator in fitted:
        if isinstance(estimator, RandomForestRegressor):
            return np.asarray(estimator.feature_importances_)
    forest = RandomForestRegressor(
        n_estimators=100,
        min_samples_leaf=max(1, min(8, len(target) // 20)),
        max_features=0.35,
        max_samples=2000 if len(target) > 2000 else None,
        random_state=seed,
    )
    return np.asarray(forest.fit(inputs, target).feature_importances_)


def permutation_importances(
    fitted: Any, inputs: Floats, target: Floats, seed: int
) -> tuple[Floats, Floats]:
    """Return the mean and deviation of the rise in absolute error when a column is shuffled."""
    generator = np.random.default_rng(seed)
    repeats = int(np.clip(_SHUFFLED_ROWS // len(target), 3, 30))
    unshuffled = np.abs(fitted.predict(inputs) - target).mean()
    rises = []
    for feature, values in enumerate(inputs.T):
        # All repeats go through one call, since a forest costs more by the call than by the row.
        shuffled = np.tile(inputs, (repeats, 1))
        shuffled[:, feature] = generator.permuted(np.tile(values, (repeats, 1)), axis=1).ravel()
        errors = fitted.predict(shuffled).reshape(repeats, -1) - target
        rises.append(np.abs(errors).mean(axis=1) - unshuffled)
    return np.mean(rises, axis=1), np.std(rises, axis=1)
