"""The named models, with the paper's settings."""

from __future__ import annotations

from typing import Any

from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge

from flimfast.errors import InputError
from flimfast.regression.auto import AutoRegressor
from flimfast.regression.dense import DenseNetwork

MODELS = ("auto", "linear", "ridge", "forest", "boosting", "dense", "cnn")


def make_model(name: str, seed: int = 1) -> Any:
    """Return an unfitted scikit-learn estimator.

    ``name`` is ``auto``, or one of the paper's ``linear``, ``ridge``, ``forest``, ``boosting``
    and ``dense``. Its ``cnn`` needs PyTorch and is `flimfast.training.regression.CurveNetwork`.

    Examples
    --------
    >>> make_model("ridge")
    Ridge(alpha=0.1, solver='svd')
    """
    match name:
        case "auto":
            return AutoRegressor(random_state=seed)
        case "linear":
            return LinearRegression(positive=True)
        case "ridge":
            return Ridge(alpha=0.1, solver="svd")
        case "forest":
            return RandomForestRegressor(
                n_estimators=500,
                criterion="absolute_error",
                max_depth=15,
                min_samples_split=20,
                min_samples_leaf=8,
                max_features=0.35,
                random_state=seed,
            )
        case "boosting":
            return GradientBoostingRegressor(
                loss="absolute_error", n_estimators=200, learning_rate=0.1, random_state=seed
            )
        case "dense":
            return DenseNetwork(random_state=seed)
        case "cnn":
            raise InputError(
                "The CNN needs PyTorch. Pass flimfast.training.regression.CurveNetwork() in "
                "place of its name."
            )
    raise InputError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
