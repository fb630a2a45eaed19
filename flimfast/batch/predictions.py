"""Applying a saved model to recordings and to tables of features."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flimfast.backend.devices import select_device
from flimfast.batch.features import FeaturesJob
from flimfast.errors import InputError, listing
from flimfast.io.decay_stacks import read_decays, stack_path
from flimfast.io.tables import read_table
from flimfast.regression import columns
from flimfast.regression.model import Model

if TYPE_CHECKING:
    import pandas as pd

    from flimfast.decay.recording import Recording

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
_HEAD_BYTES = 1 << 16


def predict_files(
    model: Model, paths: Sequence[Path], job: FeaturesJob | None = None
) -> Iterator[tuple[Path, pd.DataFrame | InputError]]:
    """Yield each file with its predictions, or with the reason why it has none.

    A file is a recording or a table of features. ``job`` says how recordings are read.
    """
    job = job or FeaturesJob()
    job.check()
    workers = min(select_device(None, job.device, job.threads).threads, len(paths), 4)
    job = replace(job, threads=1) if workers > 1 else job

    def attempt(path: Path) -> pd.DataFrame | InputError:
        try:
            if _is_table(path, model):
                return _predict_table(model, path)
            return _predict_recording(model, path, job)
        except InputError as error:
            return error

    pool = ThreadPoolExecutor(max(1, workers))
    try:
        yield from zip(paths, pool.map(attempt, paths), strict=True)
    finally:
        pool.shutdown(cancel_futures=True)


def _is_table(path: Path, model: Model) -> bool:
    """Tell a table from a decay saved as text, by the names of its columns."""
    if path.suffix.lower() not in _TEXT_SUFFIXES:
        return False
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            head = stream.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    cells = {*re.split(r'[,;"\t\n]', head), *head.split()}
    known = {*columns.CURVE_FEATURES, *model.features}
    wanted = {factor for name in known for factor in columns.factors(name)}
    return any(columns.factors(cell) & wanted for cell in cells)


def _predict_table(model: Model, path: Path) -> pd.DataFrame:
    table = read_table(path, text=("file", "region"))
    channel = model.settings.channel
    if channel is not None and columns.find_column(table, "channel") is not None:
        own = columns.numbers(table, "channel") == channel
        table = table[own] if own.any() else table
    decays = None if model.features else read_decays(stack_path(path), table)
    return _beside(table, model.predict(table, decays))


def _predict_recording(model: Model, path: Path, job: FeaturesJob) -> pd.DataFrame:
    settings = model.settings
    if others := [name for name in model.features if not columns.is_decay_feature(name)]:
        raise InputError(f"The model also needs {listing(others)}. Give it a table.")
    if settings.bin_width is None or settings.bins is None:
        raise InputError(
            "The model's table had no columns bin_width and bins, so its features cannot be "
            "made again from a recording. Add them and train again, or give a table."
        )
    recording = _own_channel(job.read(path), settings.channel)
    settings.require(bin_width=recording.timing.bin_width, period=recording.timing.period)
    # Training and prediction must agree on the frequency of the phasor, known or not.
    if None in (settings.period, recording.timing.period):
        recording = replace(recording, timing=replace(recording.timing, period=settings.period))
    irf = None
    if settings.irf is not None:
        bins = recording.counts.shape[-1]
        irf = np.pad(settings.irf, (0, bins))[:bins]
    found = job.describe(path, recording, irf)
    table, decays = job.tabulate(
        [(str(path), found.number)], [found.arrays], settings.bin_width, settings.bins
    )
    return _beside(table, model.predict(table, decays))


def _own_channel(recording: Recording, channel: int | None) -> Recording:
    if len(recording.channels) == 1:
        return recording
    if channel is None or channel not in recording.channels:
        raise InputError(
            f"It has channels {listing(recording.channels)}. Choose one with --channel."
        )
    return recording.select_channel(channel)


def _beside(table: pd.DataFrame, predicted: pd.DataFrame) -> pd.DataFrame:
    """Return the predictions after the columns that say what each row is."""
    dropped: Iterable[str] = ("bin_width", "bins", "period", *predicted.columns)
    kept = [name for name in table if not columns.is_decay_feature(name) and name not in dropped]
    named = table[kept] if "file" in kept else table[kept].assign(line=table.index)
    return named.join(predicted)
