"""A trained model that needs only ONNX Runtime: what is saved, shared and applied."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from flimfast.errors import InputError
from flimfast.regression import columns
from flimfast.regression.columns import Floats
from flimfast.regression.graphs import INPUT
from flimfast.regression.settings import FeatureSettings

if TYPE_CHECKING:
    import pandas as pd

_RANGE_MARGIN = 0.05  # of the training range: new rows of the same kind often pass it a little


@dataclass(frozen=True, eq=False)
class Model:
    """An ONNX graph, with what is needed to feed it and to judge its inputs.

    Attributes
    ----------
    name, target
        The kind of model, and the column that it predicts.
    features
        The graph's input columns, in order. Empty for a model that reads whole decays.
    ranges
        The lowest and highest training value of each feature that is checked.
    coverage
        The share of new rows that the interval should contain, or None without an interval.
    scores
        The model's row of the scores table.
    """

    name: str
    target: str
    features: tuple[str, ...]
    ranges: Mapping[str, tuple[float, float]]
    settings: FeatureSettings
    coverage: float | None
    scores: Mapping[str, float]
    graph: bytes = field(repr=False)

    @cached_property
    def session(self) -> Any:
        """The ONNX Runtime session, started on first use."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        # The optimiser folds float64 factors into float32 attributes.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(self.graph, options, ["CPUExecutionProvider"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "session"}

    def predict(self, table: pd.DataFrame, decays: ArrayLike | None = None) -> pd.DataFrame:
        """Predict the target for each row of a feature table.

        Parameters
        ----------
        table
            Features, as from `decay_features`.
        decays
            Shape (rows, bins). Only a model that reads whole decays needs them.

        Returns
        -------
        pandas.DataFrame
            ``prediction``; ``lower`` and ``upper`` where the model has an interval;
            ``outside_training_range``; and ``outside_features``, which names the features that
            are missing or pass their training range by over 5% of it. A row with a missing
            input gets NaN.
        """
        import pandas as pd

        made = FeatureSettings.of_table(table)
        self.settings.require(bin_width=made.bin_width, period=made.period, bins=made.bins)
        read = {
            name: columns.numbers(table, name)
            for name in dict.fromkeys([*self.features, *self.ranges])
        }
        chosen = [read[name] for name in self.features]
        inputs = np.column_stack(chosen) if chosen else self._curves(decays)
        if len(inputs) != len(table):
            raise InputError(f"There are {len(inputs)} decays for {len(table)} rows of the table.")
        names = [output.name for output in self.session.get_outputs()]
        values = np.empty((len(names), len(table)))
        # A large graph has wide steps, which stay in the cache for only a few rows.
        step = max(512, 2**22 // len(self.graph))
        for start in range(0, len(table), step):
            rows = np.ascontiguousarray(inputs[start : start + step])
            for output, part in zip(values, self.session.run(names, {INPUT: rows}), strict=True):
                output[start : start + step] = part[:, 0]
        values[:, ~np.isfinite(chosen or inputs.T).all(axis=0)] = np.nan
        found = dict(zip(names, values, strict=True)) | self._outside(read, len(table))
        return pd.DataFrame(found, index=table.index, copy=False)

    def _curves(self, decays: ArrayLike | None) -> Floats:
        bins = self.session.get_inputs()[0].shape[1]
        curves = np.asarray([] if decays is None else decays, np.float64)
        if curves.ndim != 2 or curves.shape[1] < bins:
            raise InputError(f"The {self.name} model reads whole decays of {bins} bins. Give them.")
        return curves[:, :bins]

    def _outside(self, read: Mapping[str, Floats], rows: int) -> dict[str, Any]:
        """Return the two columns that say which features lie outside their training range."""
        flagged, named = np.zeros(rows, bool), np.full(rows, "", object)
        for name, (lowest, highest) in self.ranges.items():
            margin = max(_RANGE_MARGIN * (highest - lowest), 1e-6 * abs(highest))
            outside = ~((lowest - margin <= read[name]) & (read[name] <= highest + margin))
            if outside.any():
                named[outside & flagged] += " "
                named[outside] += name
                flagged |= outside
        return {"outside_training_range": flagged, "outside_features": named}
