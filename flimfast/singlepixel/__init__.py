"""Single-pixel imaging: Hadamard patterns, reconstruction and simulation."""

from flimfast.singlepixel.patterns import Patterns
from flimfast.singlepixel.plan import ReconstructPlan
from flimfast.singlepixel.reconstruction import reconstruct
from flimfast.singlepixel.result import Reconstruction

__all__ = ["Patterns", "ReconstructPlan", "Reconstruction", "reconstruct"]
