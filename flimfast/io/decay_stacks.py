"""The file beside a feature table that holds its decays, which the CNN reads, and its IRF."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flimfast.errors import InputError
from flimfast.regression import columns
from flimfast.regression.columns import Floats

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1


def stack_path(table: Path) -> Path:
    """Return where a table's decays lie. As ``.npz`` they would be taken for a recording."""
    return table.with_suffix(".decays")


def write_stack(path: Path, table: pd.DataFrame, decays: Floats, irfs: dict[int, Floats]) -> None:
    """Write a table's decays, and each channel's IRF, as an NPZ archive."""
    arrays = {f"irf_{channel}": irf for channel, irf in irfs.items()}
    arrays |= {"decays": decays, "files": np.array(table["file"].tolist(), str)}
    with path.open("wb") as stream:
        np.savez(stream, format_version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]


def read_irf_of(path: Path, channel: int | None) -> Floats | None:
    """Return the IRF with which a channel's features were made, if one was given."""
    return _read(path, [f"irf_{channel}"], required=False)[0]


def read_decays(path: Path, table: pd.DataFrame) -> Floats:
    """Return the decay of each row, in a table that may since have been sorted or cut."""
    if not path.exists():
        raise InputError(
            f"The CNN reads whole decays, and there is no {path.name}. `flimfast features` writes "
            "it beside the table. If the table was renamed, give that file as --decays."
        )
    decays, files = _read(path, ["decays", "files"], required=True)
    assert decays is not None and files is not None  # noqa: PT018
    candidates: dict[str, list[int]] = {}
    for position, name in enumerate(files):
        candidates.setdefault(columns.fold(name), []).append(position)
    # A decay is known by its file and its statistics, which also shows a stale archive.
    stored = np.column_stack([decays.mean(axis=1), decays.std(axis=1)])
    wanted = columns.matrix(table, ["counts_avg", "counts_std"])
    rows = []
    for row, name in enumerate(columns.labels(table, "file")):
        among = candidates.get(name, [])
        misfit = np.abs(stored[among] - wanted[row]).sum(axis=1)
        if not among or not misfit.min() <= 1e-3 * np.abs(wanted[row]).sum():
            raise InputError(
                f"{path.name} has no decay for {columns.places(table, [row])} of the table. Run "
                "`flimfast features` again, so that both come from one run."
            )
        rows.append(among[misfit.argmin()])
    return decays[rows]


def _read(path: Path, names: list[str], required: bool) -> list[Floats | None]:
    try:
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as stored:
            version = int(stored["format_version"])
            if version <= FORMAT_VERSION:
                return [stored[name] if required else stored.get(name) for name in names]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Run `flimfast features` again."
        ) from None
    raise InputError(f"{path.name} has format version {version}. Upgrade flimfast to read it.")
