"""Fitted estimators as ONNX graphs.

The arithmetic stays in float64: the paper's unscaled features cancel to a few digits in a
linear model, and so do a Gaussian process's weights.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimfast.errors import InputError

INPUT = "inputs"
_FLOAT, _DOUBLE = 1, 11  # ONNX's numbers for the element types


class Graph:
    """Collects ONNX nodes. A value is the name of a tensor, or numbers that become a constant."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(self, operator: str, *values: str | ArrayLike, **attributes: Any) -> str:
        """Add a node and return the name of its result."""
        from onnx import helper

        inputs = [value if isinstance(value, str) else self._constant(value) for value in values]
        name = f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _constant(self, value: ArrayLike) -> str:
        from onnx import numpy_helper

        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def single(self, value: str) -> str:
        return self("Cast", value, to=_FLOAT)

    def double(self, value: str) -> str:
        return self("Cast", value, to=_DOUBLE)

    def affine(self, value: str, weights: NDArray[Any], offset: ArrayLike) -> str:
        """Return ``value @ weights + offset``. One-dimensional weights give one column."""
        return self("Add", self("MatMul", value, weights.reshape(len(weights), -1)), offset)

    def trees(self, value: str, trees: Sequence[Any], weight: float) -> str:
        """Return the sum of scikit-learn trees, times a weight."""
        parts = [tree.tree_ for tree in trees]
        tree_ids = np.repeat(np.arange(len(parts)), [part.node_count for part in parts])
        node_ids = np.concatenate([np.arange(part.node_count) for part in parts])
        left, right, feature, threshold, level = (
            np.concatenate([getattr(part, name).ravel() for part in parts])
            for name in ("children_left", "children_right", "feature", "threshold", "value")
        )
        leaf = left < 0
        # Rounded down, a float32 threshold splits float32 inputs exactly as the float64 one does.
        rounded = threshold.astype(np.float32)
        rounded = np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded)
        total = self(
            "TreeEnsembleRegressor",
            self.single(value),
            domain="ai.onnx.ml",
            n_targets=1,
            nodes_treeids=tree_ids.tolist(),
            nodes_nodeids=node_ids.tolist(),
            nodes_modes=np.where(leaf, "LEAF", "BRANCH_LEQ").tolist(),
            nodes_featureids=feature.clip(0).tolist(),
            nodes_values=rounded.tolist(),
            nodes_truenodeids=left.clip(0).tolist(),
            nodes_falsenodeids=right.clip(0).tolist(),
            target_treeids=tree_ids[leaf].tolist(),
            target_nodeids=node_ids[leaf].tolist(),
            target_ids=[0] * int(leaf.sum()),
            target_weights=(level[leaf] * weight).tolist(),
        )
        return self.double(total)

    def serialise(self, width: int, outputs: Mapping[str, str]) -> bytes:
        """Return the ONNX model with these named outputs, each one column."""
        from onnx import helper

        renaming = [helper.make_node("Identity", [old], [new]) for new, old in outputs.items()]
        graph = helper.make_graph(
            self._nodes + renaming,
            "flimfast regression",
            [helper.make_tensor_value_info(INPUT, _DOUBLE, ["rows", width])],
            [helper.make_tensor_value_info(name, _DOUBLE, ["rows", 1]) for name in outputs],
            self._constants,
        )
        # Fixed versions, so that a newer onnx package writes what an older runtime reads.
        versions = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=8)
        return bytes(model.SerializeToString())


def export(estimator: Any) -> bytes:
    """Return a fitted estimator as ONNX. Our own estimators have a ``to_graph`` method."""
    from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
    from sklearn.linear_model import LinearRegression, Ridge

    graph = Graph()
    if hasattr(estimator, "to_graph"):
        return graph.serialise(estimator.n_features_in_, estimator.to_graph(graph, INPUT))
    if isinstance(estimator, LinearRegression | Ridge):
        prediction = graph.affine(INPUT, estimator.coef_, estimator.intercept_)
    elif isinstance(estimator, RandomForestRegressor):
        prediction = graph.trees(INPUT, estimator.estimators_, 1 / len(estimator.estimators_))
    elif isinstance(estimator, GradientBoostingRegressor) and estimator.init is None:
        steps = graph.trees(INPUT, estimator.estimators_.ravel(), estimator.learning_rate)
        prediction = graph("Add", steps, float(estimator.init_.constant_.item()))
    else:
        raise InputError(
            f"A {type(estimator).__name__} can be scored but not saved. Use one of the named "
            "models, or keep it from Regression.estimators."
        )
    return graph.serialise(estimator.n_features_in_, {"prediction": prediction})
