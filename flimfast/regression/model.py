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

if TYPE_CHECKING:
    import pandas as pd

_RANGE_MARGIN = 0.05  # of the training range: new rows of the same kind often pass it a little
_CHUNK_ROWS = 4096
_SAME_TIMING = {"bin_width": 1e-3, "period": 1e-2}  # relative; sync rates are measured


@dataclass(frozen=True)
class FeatureSettings:
    """How decays became features. None stands for unknown. Times are in ns."""

    bin_width: float | None = None
    bins: int | None = None
    period: float | None = None
    channel: int | None = None
    irf: tuple[float, ...] | None = field(default=None, repr=False)

    @classmethod
    def of_table(cls, table: pd.DataFrame) -> FeatureSettings:
        """Read the columns that `flimfast features` writes, and check that the rows agree."""
        found: dict[str, Any] = {}
        if any(columns.find_column(table, name) is None for name in ("bin_width", "bins")):
            return cls()
        for name in ("bin_width", "bins", "period", "channel"):
            if columns.find_column(table, name) is None:
                continue
            values = columns.numbers(table, name)
            if not (values := values[~np.isnan(values)]).size:
                continue
            if same_setting(name, values.min(), values.max()):
                found[name] = float(values[0]) if name in _SAME_TIMING else int(values[0])
            elif name != "channel":
                raise InputError(
                    f"The rows have different {name} ({values.min():g} and {values.max():g}), so "
                    "their features cannot be compared. Make the table in one run of `features`."
                )
        return cls(**found)

    def require(self, **given: float | None) -> None:
        """Raise an error where other data differs in ``bin_width``, ``period`` or ``bins``."""
        for name, value in given.items():
            trained = getattr(self, name)
            if value is not None and trained is not None and not same_setting(name, value, trained):
                advice = (
                    "Give the recordings themselves to `predict`."
                    if name == "bins"
                    else "Record with the same settings, or train another model."
                )
                raise InputError(
                    f"The model was trained with {name} = {trained:g}, but this input has "
                    f"{value:g}. {advice}"
                )


def same_setting(name: str, first: float, second: float) -> bool:
    """Say whether features made with these two values of a setting can be compared."""
    return bool(abs(first - second) <= _SAME_TIMING.get(name, 0.0) * abs(second))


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
        inputs = columns.matrix(table, self.features) if self.features else self._curves(decays)
        if len(inputs) != len(table):
            raise InputError(f"There are {len(inputs)} decays for {len(table)} rows of the table.")
        names = [output.name for output in self.session.get_outputs()]
        values = np.full((len(table), len(names)), np.nan)
        complete = np.flatnonzero(np.isfinite(inputs).all(axis=1))
        for start in range(0, len(complete), _CHUNK_ROWS):
            rows = complete[start : start + _CHUNK_ROWS]
            values[rows] = np.hstack(self.session.run(names, {INPUT: inputs[rows]}))
        outside = self._outside(table)
        return pd.DataFrame(values, index=table.index, columns=names).assign(
            outside_training_range=[bool(found) for found in outside],
            outside_features=[" ".join(found) for found in outside],
        )

    def _curves(self, decays: ArrayLike | None) -> Floats:
        bins = self.session.get_inputs()[0].shape[1]
        curves = np.asarray([] if decays is None else decays, np.float64)
        if curves.ndim != 2 or curves.shape[1] < bins:
            raise InputError(f"The {self.name} model reads whole decays of {bins} bins. Give them.")
        return curves[:, :bins]

    def _outside(self, table: pd.DataFrame) -> list[list[str]]:
        outside: list[list[str]] = [[] for _ in range(len(table))]
        for name, (lowest, highest) in self.ranges.items():
            values = columns.numbers(table, name)
            margin = max(_RANGE_MARGIN * (highest - lowest), 1e-6 * abs(highest))
            inside = (lowest - margin <= values) & (values <= highest + margin)
            for row in np.flatnonzero(~inside):
                outside[row].append(name)
        return outside
