"""The models that `AutoRegressor` averages. Each takes standardised inputs and target."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, eigh, solve_triangular
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.linear_model import RidgeCV
from sklearn.tree import ExtraTreeRegressor

from flimfast.regression.columns import Floats
from flimfast.regression.graphs import Graph

_CENTRES = 300  # the exact process costs the cube of its rows
_LENGTHS = (1.0, 2.0, 4.0, 8.0, 16.0)  # in root-mean-square standard deviations of the features
_NOISES = np.logspace(-7, 2, 28)  # noise variance over signal variance
_TREE_LEAVES = 256
_CHUNK_ROWS = 256  # their covariances with the centres stay in the cache


class Member(Protocol):
    def predict(self, inputs: Floats) -> Floats: ...

    def to_graph(self, graph: Graph, inputs: str) -> str: ...

    def refit(self, inputs: Floats, target: Floats) -> Member:
        """Return the same model, with its settings kept, fitted to other rows."""


class GaussianProcess:
    """The mean of a Matérn 3/2 process, with length and noise by marginal likelihood."""

    def __init__(
        self, inputs: Floats, target: Floats, settings: tuple[float, float] | None = None
    ) -> None:
        chosen = np.random.default_rng(0).permutation(len(target))[:_CENTRES]
        self.centres = inputs[chosen]
        self.settings = settings or self._likeliest(target[chosen])
        self.rate = self._rate(self.settings[0])
        covariance = _matern(cdist(self.centres, self.centres) * self.rate)
        noise = self.settings[1] * np.eye(len(chosen))
        if len(target) <= _CENTRES:
            self.weights = _solve(covariance + noise, target[chosen])
            return
        # Subset of regressors: every row counts, through basis functions on the centres.
        root = cholesky(covariance + 1e-10 * np.eye(len(chosen)), lower=True)
        basis = solve_triangular(
            root, _matern(cdist(inputs, self.centres) * self.rate).T, lower=True
        )
        whitened = _solve(basis @ basis.T + noise, basis @ target)
        self.weights = solve_triangular(root, whitened, trans="T", lower=True)

    def _rate(self, length: float) -> float:
        return float(np.sqrt(3 / self.centres.shape[1]) / length)

    def _likeliest(self, target: Floats) -> tuple[float, float]:
        distances = cdist(self.centres, self.centres)
        costs = np.empty((len(_LENGTHS), len(_NOISES)))
        for cost, length in zip(costs, _LENGTHS, strict=True):
            # One decomposition serves every noise level, and the signal variance drops out.
            values, vectors = eigh(_matern(distances * self._rate(length)), driver="evd")
            variances = values.clip(0) + _NOISES[:, None]
            misfit = ((vectors.T @ target) ** 2 / variances).sum(axis=1)
            cost[:] = len(target) * np.log(misfit + 1e-300) + np.log(variances).sum(axis=1)
        best_length, best_noise = np.unravel_index(costs.argmin(), costs.shape)
        return _LENGTHS[best_length], float(_NOISES[best_noise])

    def refit(self, inputs: Floats, target: Floats) -> GaussianProcess:
        return GaussianProcess(inputs, target, self.settings)

    def predict(self, inputs: Floats) -> Floats:
        parts = np.array_split(inputs, 1 + len(inputs) // _CHUNK_ROWS)
        return np.concatenate(
            [_matern(cdist(part, self.centres) * self.rate) @ self.weights for part in parts]
        )

    def to_graph(self, graph: Graph, inputs: str) -> str:
        # Each step is a pass over rows x centres, so the rate and the last sum go elsewhere.
        scaled, centres = graph("Mul", inputs, self.rate), self.rate * self.centres
        cross = graph.affine(scaled, -2 * centres.T, (centres**2).sum(axis=1))
        squares = graph("Add", cross, graph("ReduceSumSquare", scaled, axes=[1]))
        distance = graph("Sqrt", graph("Abs", squares))  # Only rounding makes one negative.
        fall, weights = graph("Exp", graph("Neg", distance)), self.weights[:, None]
        parts = (graph("MatMul", part, weights) for part in (fall, graph("Mul", distance, fall)))
        return graph("Add", *parts)


def _matern(distance: Floats) -> Floats:
    """Return the covariance, in the place of the distances."""
    fall = np.exp(-distance)
    distance += 1
    distance *= fall
    return distance


def _solve(positive: Floats, values: Floats) -> Floats:
    return np.asarray(cho_solve(cho_factor(positive, lower=True), values))


class TunedRidge:
    """Ridge regression with its penalty by leave-one-out error."""

    def __init__(self, inputs: Floats, target: Floats) -> None:
        ridge = RidgeCV(np.logspace(-3, 4, 15)).fit(inputs, target)
        self.weights, self.offset = ridge.coef_, float(ridge.intercept_)

    def refit(self, inputs: Floats, target: Floats) -> TunedRidge:
        return TunedRidge(inputs, target)

    def predict(self, inputs: Floats) -> Floats:
        return np.asarray(inputs @ self.weights + self.offset)

    def to_graph(self, graph: Graph, inputs: str) -> str:
        return graph.affine(inputs, self.weights, self.offset)


class RandomisedTrees:
    """Extremely randomised trees. Grown one by one, without a forest's checks for each tree."""

    def __init__(self, inputs: Floats, target: Floats, seed: int | None, count: int = 64) -> None:
        self.seed = seed
        single = inputs.astype(np.float32)
        settings = {
            "max_features": 0.5,
            "min_samples_leaf": max(min(3, len(target) // 10), len(target) // _TREE_LEAVES, 1),
            "random_state": np.random.RandomState(seed),
        }
        with config_context(skip_parameter_validation=True):
            self.trees = [
                ExtraTreeRegressor(**settings).fit(single, target, check_input=False)
                for _ in range(count)
            ]

    def refit(self, inputs: Floats, target: Floats) -> RandomisedTrees:
        # Fewer trees overstate the error a little, and make the inner folds much cheaper.
        return RandomisedTrees(inputs, target, self.seed, count=16)

    def predict(self, inputs: Floats) -> Floats:
        single = np.ascontiguousarray(inputs, np.float32)
        return np.asarray(np.mean([tree.tree_.predict(single).ravel() for tree in self.trees], 0))

    def to_graph(self, graph: Graph, inputs: str) -> str:
        return graph.trees(inputs, self.trees, 1 / len(self.trees))
