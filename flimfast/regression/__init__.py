"""From decays to predictions: features, models and their validation."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flimfast.regression.auto import AutoRegressor
    from flimfast.regression.dense import DenseNetwork
    from flimfast.regression.estimators import make_model
    from flimfast.regression.features import decay_features
    from flimfast.regression.model import Model
    from flimfast.regression.study import Regression, regress

__all__ = [
    "AutoRegressor",
    "DenseNetwork",
    "Model",
    "Regression",
    "decay_features",
    "make_model",
    "regress",
]

# Features and saved models work without scikit-learn, which takes a second to import.
_MODULE_OF = {
    "AutoRegressor": "auto",
    "DenseNetwork": "dense",
    "Model": "model",
    "Regression": "study",
    "decay_features": "features",
    "make_model": "estimators",
    "regress": "study",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
