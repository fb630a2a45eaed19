"""Collects counts while an instrument acquires them, and gives the current maps at any moment."""

from flimfast.live.image import LiveImage
from flimfast.live.scene import LiveScene

__all__ = ["LiveImage", "LiveScene"]
