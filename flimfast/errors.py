"""The errors that flimfast raises on purpose."""


class InputError(ValueError):
    """Data or options that cannot be used. The message names the cause and what to do."""


class DeviceError(RuntimeError):
    """A device that was asked for cannot be used. The message names what is missing."""
