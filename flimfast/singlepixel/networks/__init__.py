"""The trained networks: `net` for any instrument, and the paper's `netflics` for one."""

from __future__ import annotations

import os
from pathlib import Path

from flimfast.backend.devices import Device
from flimfast.errors import InputError
from flimfast.singlepixel.networks.net import Net
from flimfast.singlepixel.networks.netflics import NetFlics
from flimfast.singlepixel.networks.runtime import availability, open_session

__all__ = ["Net", "NetFlics", "availability", "load"]


def load(name: str, device: Device, model: str | os.PathLike[str] | None = None) -> Net | NetFlics:
    """Return the shipped network `name`, or the one that `flimfast train` wrote to `model`."""
    path = Path(__file__).with_name(f"{name}.onnx") if model is None else Path(model)
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the .onnx file that `flimfast train` wrote.")
    held = open_session(path, device, threads=1).card.get("network")
    if held != name:
        raise InputError(
            f"{path} holds the network {held!r}, not {name!r}. Name the same one as the method."
        )
    return Net(path, device) if name == "net" else NetFlics(path, device)
