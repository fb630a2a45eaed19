"""The paper's dense network, and the training rules that it shares with the CNN."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from flimfast.regression.columns import Floats
from flimfast.regression.graphs import Graph
from flimfast.regression.scaling import spread

Rows = NDArray[np.intp]

# An epoch of a small table is a step or two, so ten of them say little about convergence.
_PATIENCE_STEPS = 100


def train_with_early_stopping(
    gradients: Callable[[Rows], Sequence[Any]],
    error: Callable[[Rows], float],
    weights: list[Any],
    network: Any,
    rows: int,
    generator: np.random.Generator,
) -> list[Any]:
    """Train on four fifths of the rows, and return a copy of the weights that best fit the rest.

    AdamW changes `weights` in place, with the settings of `network`.
    """
    batch_size, steps = network.batch_size, 0
    moments = [np.zeros((2, *weight.shape)) for weight in weights]
    watched, trained = np.split(generator.permutation(rows), [max(1, rows // 5)])
    starts = range(0, len(trained), batch_size)
    patience = max(network.patience, _PATIENCE_STEPS // len(starts))
    lowest, best_epoch, best = np.inf, 0, copy.deepcopy(weights)
    for epoch in range(network.epochs):
        generator.shuffle(trained)
        for start in starts:
            steps += 1
            slopes = gradients(trained[start : start + batch_size])
            for weight, slope, (mean, square) in zip(weights, slopes, moments, strict=True):
                mean += 0.1 * (slope - mean)
                square += 0.001 * (slope**2 - square)
                move = mean / (1 - 0.9**steps) / (np.sqrt(square / (1 - 0.999**steps)) + 1e-7)
                weight -= network.learning_rate * (move + network.weight_decay * weight)
        if (current := error(watched)) < lowest:
            lowest, best_epoch, best = current, epoch, copy.deepcopy(weights)
        elif epoch - best_epoch >= patience:
            break
    return best


def target_scale(target: Floats) -> tuple[float, float]:
    """Return the offset and unit that bring a target within reach of a ReLU output."""
    unit = float(spread(target))
    lowest = float(target.min())
    # A dose keeps its zero. A target that is negative or far from zero gets room below it.
    return 0.0 if 0 <= lowest <= unit else lowest - unit, unit


class DenseNetwork(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """One hidden ReLU layer and a ReLU output, trained by AdamW on squared error.

    The defaults are the paper's. Inputs and target are scaled on the training rows, and a fifth
    of those rows decides when to stop.

    Examples
    --------
    >>> x = np.linspace(0, 1, 100)[:, None]
    >>> bool(DenseNetwork().fit(x, x[:, 0] ** 2).score(x, x[:, 0] ** 2) > 0.99)
    True
    """

    is_network = True

    def __init__(
        self,
        units: int = 80,
        learning_rate: float = 0.0035,
        weight_decay: float = 0.0017,
        batch_size: int = 80,
        epochs: int = 3000,
        patience: int = 10,
        random_state: int | None = 1,
    ) -> None:
        self.units = units
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.epochs = epochs
        self.patience = patience
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on rows of features."""
        inputs, target = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2
        )
        self.centre_, self.spread_ = inputs.mean(axis=0), spread(inputs)
        self.offset_, self.unit_ = target_scale(target)
        inputs = (inputs - self.centre_) / self.spread_
        target = (target - self.offset_) / self.unit_

        generator = np.random.default_rng(self.random_state)
        width = inputs.shape[1]
        weights = [
            generator.uniform(-1, 1, (width, self.units)) * np.sqrt(6 / (width + self.units)),
            np.zeros(self.units),
            generator.uniform(-1, 1, self.units) / self.units,
            np.array([target.mean()]),  # so that the output's ReLU starts out alive
        ]
        self.weights_ = train_with_early_stopping(
            lambda rows: _gradients(weights, inputs[rows], target[rows]),
            lambda rows: float(np.mean((_forward(weights, inputs[rows])[1] - target[rows]) ** 2)),
            weights,
            self,
            len(target),
            generator,
        )
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return one prediction for each row."""
        check_is_fitted(self)
        inputs = validate_data(self, X, dtype=np.float64, reset=False)
        output = _forward(self.weights_, (inputs - self.centre_) / self.spread_)[1]
        return output * self.unit_ + self.offset_

    def to_graph(self, graph: Graph, inputs: str) -> dict[str, str]:
        """Add `predict` to an ONNX graph."""
        value = graph("Div", graph("Sub", inputs, self.centre_), self.spread_)
        for weights, offset in (self.weights_[:2], self.weights_[2:]):
            value = graph("Max", graph.affine(value, weights, offset), 0.0)
        return {"prediction": graph("Add", graph("Mul", value, self.unit_), self.offset_)}


def _forward(weights: list[Any], inputs: Floats) -> tuple[Floats, Floats]:
    hidden = np.maximum(inputs @ weights[0] + weights[1], 0)
    return hidden, np.maximum(hidden @ weights[2] + weights[3], 0)


def _gradients(weights: list[Any], inputs: Floats, target: Floats) -> list[Floats]:
    hidden, output = _forward(weights, inputs)
    outer = 2 * (output - target) * (output > 0) / len(target)
    inner = np.outer(outer, weights[2]) * (hidden > 0)
    return [inputs.T @ inner, inner.sum(axis=0), outer @ hidden, outer.sum(keepdims=True)]
