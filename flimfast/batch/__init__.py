"""One analysis over many files: planning, resuming and clusters."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flimfast.batch.features import FeaturesJob as FeaturesJob
    from flimfast.batch.fit import FitJob as FitJob
    from flimfast.batch.inputs import find_inputs as find_inputs
    from flimfast.batch.job import Channel as Channel
    from flimfast.batch.job import Job as Job
    from flimfast.batch.job import Outcome as Outcome
    from flimfast.batch.progress import Run as Run
    from flimfast.batch.reconstruct import ReconstructJob as ReconstructJob
    from flimfast.batch.runner import run as run
    from flimfast.batch.segment import SegmentJob as SegmentJob

# A name's module is imported on first use, so that a command loads only its own analysis.
_MODULE_OF = {
    "Channel": "job",
    "FeaturesJob": "features",
    "FitJob": "fit",
    "Job": "job",
    "Outcome": "job",
    "ReconstructJob": "reconstruct",
    "Run": "progress",
    "SegmentJob": "segment",
    "find_inputs": "inputs",
    "run": "runner",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULE_OF)
