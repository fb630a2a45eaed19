"""The paper's convolutional network on whole decays, as a scikit-learn estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from torch.nn import functional

from flimfast.errors import InputError
from flimfast.regression.columns import Floats
from flimfast.regression.dense import Rows, target_scale, train_with_early_stopping
from flimfast.regression.graphs import Graph

_FILTERS, _WIDTH, _POOL, _UNITS = 3, 3, 2, 5
_LEAST_PEAK = 1e-30


class CurveNetwork(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Three filters of width 3, pooling by 2, five units and one output, all ReLU.

    Each decay is divided by its maximum, so brightness does not matter. Training is by AdamW on
    squared error with the paper's settings, and a fifth of the rows decides when to stop.

    Examples
    --------
    >>> lifetimes = np.linspace(1, 3, 40)
    >>> decays = np.exp(-np.linspace(0, 10, 64) / lifetimes[:, None])
    >>> CurveNetwork(epochs=20).fit(decays, lifetimes).predict(decays).shape
    (40,)
    """

    name = "cnn"
    is_network = True
    reads_decays = True

    def __init__(
        self,
        learning_rate: float = 0.001,
        weight_decay: float = 0.004,
        batch_size: int = 60,
        epochs: int = 2000,
        patience: int = 10,
        random_state: int | None = 1,
    ) -> None:
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.epochs = epochs
        self.patience = patience
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on decays of shape (rows, bins)."""
        decays, values = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2
        )
        if decays.shape[1] <= _WIDTH:
            raise InputError(f"The CNN needs decays of more than {_WIDTH} bins.")
        self.offset_, self.unit_ = target_scale(values)
        curves = _normalise(decays)
        target = torch.tensor((values - self.offset_) / self.unit_, dtype=torch.float32)
        generator = np.random.default_rng(self.random_state)
        arrays = _first_weights(curves, float(target.mean()), generator)
        # These tensors share the arrays' memory, so they follow the training.
        weights = [torch.from_numpy(array).requires_grad_() for array in arrays]

        def loss(rows: Rows) -> Any:
            return functional.mse_loss(_forward(weights, curves[rows]), target[rows])

        self.weights_ = train_with_early_stopping(
            lambda rows: [slope.numpy() for slope in torch.autograd.grad(loss(rows), weights)],
            torch.no_grad()(lambda rows: float(loss(rows))),
            arrays,
            self,
            len(target),
            generator,
        )
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return one prediction for each decay."""
        check_is_fitted(self)
        curves = _normalise(validate_data(self, X, dtype=np.float64, reset=False))
        output = _forward([torch.tensor(array) for array in self.weights_], curves)
        return output.numpy().astype(np.float64) * self.unit_ + self.offset_

    def to_graph(self, graph: Graph, inputs: str) -> dict[str, str]:
        """Add `predict` to an ONNX graph."""
        filters, filter_offsets, hidden, hidden_offsets, output, output_offset = self.weights_
        peak = graph("Max", graph("ReduceMax", inputs, axes=[1]), _LEAST_PEAK)
        value = graph(
            "Unsqueeze", graph.single(graph("Div", inputs, peak)), np.array([1], np.int64)
        )
        value = graph("Relu", graph("Conv", value, filters, filter_offsets))
        value = graph("Flatten", graph("MaxPool", value, kernel_shape=[_POOL], strides=[_POOL]))
        value = graph("Relu", graph.affine(value, hidden, hidden_offsets))
        value = graph.double(graph("Relu", graph.affine(value, output, output_offset)))
        return {"prediction": graph("Add", graph("Mul", value, self.unit_), self.offset_)}


def _normalise(decays: Floats) -> torch.Tensor:
    peaks = decays.max(axis=1, keepdims=True).clip(_LEAST_PEAK)
    return torch.tensor(decays / peaks, dtype=torch.float32)


def _pooled(weights: list[torch.Tensor], curves: torch.Tensor) -> torch.Tensor:
    filtered = functional.conv1d(curves[:, None], weights[0], weights[1])
    return functional.max_pool1d(filtered, _POOL).relu().flatten(1)


def _forward(weights: list[torch.Tensor], curves: torch.Tensor) -> torch.Tensor:
    hidden = (_pooled(weights, curves) @ weights[2] + weights[3]).relu()
    return (hidden @ weights[4] + weights[5]).relu()


def _first_weights(curves: torch.Tensor, mean: float, generator: np.random.Generator) -> list[Any]:
    """Draw weights with every ReLU alive: with so few units, chance often leaves none."""
    width = _FILTERS * ((curves.shape[1] - _WIDTH + 1) // _POOL)
    filters = generator.uniform(-0.7, 0.7, (_FILTERS, 1, _WIDTH))
    filters *= np.sign(filters.sum(axis=2, keepdims=True))
    hidden = generator.uniform(-1, 1, (width, _UNITS)) * np.sqrt(6 / (width + _UNITS))
    output = generator.uniform(0.5, 1, _UNITS) * (-1.0) ** np.arange(_UNITS)
    convolution = [filters.astype(np.float32), np.zeros(_FILTERS, np.float32)]
    typical = _pooled([torch.tensor(array) for array in convolution], curves).mean(dim=0).numpy()
    layers = [hidden, 1 - typical @ hidden, output, np.array([mean - output.sum()])]
    return convolution + [array.astype(np.float32) for array in layers]
