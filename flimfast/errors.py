"""The errors that flimfast raises on purpose."""

from collections.abc import Iterable


class InputError(ValueError):
    """Data or options that cannot be used. The message names the cause and what to do."""


class DeviceError(RuntimeError):
    """A device that was asked for cannot be used. The message names what is missing."""


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join the first few names for a message, and say how many more there are."""
    names = list(map(str, items))
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
