"""Phasors, intensity thresholds and clustering."""

from flimfast.phasors.coordinates import Phasor, lifetime_phasor

__all__ = ["Phasor", "lifetime_phasor"]
