"""From a table to the arrays that models learn from: target, predictors, split and groups."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split

from flimfast.errors import InputError, listing
from flimfast.regression import columns
from flimfast.regression.columns import Floats, places

MIN_ROWS = 10
_MIN_TRAINING_ROWS = 8
_TEST_SHARE = 0.2
_MIN_GROUPS = 3


@dataclass(frozen=True)
class Samples:
    """The usable rows of a table."""

    table: pd.DataFrame
    features: tuple[str, ...]
    inputs: Floats
    target: Floats
    decays: Floats | None
    test: NDArray[np.bool_]
    groups: NDArray[np.intp] | None  # rows that are known not to be independent
    grouping: str | None
    notes: tuple[str, ...]


def select_samples(
    table: pd.DataFrame,
    target: str,
    *,
    features: Sequence[str] | None,
    split: str | None,
    groups: Sequence[str] | None,
    decays: Floats | None,
    seed: int,
) -> Samples:
    """Check a table, and name the rows and columns that are left out."""
    notes: list[str] = []
    values = columns.numbers(table, target)
    _check_one_channel(table)
    names = _predictors(table, target, features, notes)
    inputs = columns.matrix(table, names)
    usable = np.ones(len(table), bool)
    for name, cells in zip((target, *names), (values, *inputs.T), strict=True):
        if (empty := np.flatnonzero(np.isnan(cells) & usable)).size:
            notes.append(f"Left out, with no {name}: {places(table, empty)}.")
            usable[empty] = False
    table, inputs, values = table[usable], inputs[usable], values[usable]
    if len(table) < MIN_ROWS:
        message = f"Too few rows: {len(table)} can be used, and validation needs {MIN_ROWS}."
        raise InputError(" ".join([message, *notes]))

    codes, grouping = _groups(table, groups)
    if split is None and _has_split_column(table):
        split = "split"
        notes.append("The column 'split' chose the test rows.")
    test = _random_split(values, codes, seed) if split is None else _given_split(table, split)
    if (training := int((~test).sum())) < _MIN_TRAINING_ROWS:
        raise InputError(
            f"Too few rows: {training} are for training, and {_MIN_TRAINING_ROWS} are needed."
        )
    if np.ptp(values[~test]) == 0:
        raise InputError(f"{target!r} is the same in every training row. Choose another target.")
    if codes is not None and np.isin(codes[test], codes[~test]).any():
        notes.append(f"Test rows share their {grouping} with training rows, which flatters them.")
    decays = None if decays is None else decays[usable]
    return Samples(table, names, inputs, values, decays, test, codes, grouping, tuple(notes))


def _check_one_channel(table: pd.DataFrame) -> None:
    if None in (columns.find_column(table, "channel"), columns.find_column(table, "file")):
        return
    channels = pd.Series(columns.labels(table, "channel"))
    if channels.groupby(columns.labels(table, "file")).nunique().max() > 1:
        raise InputError(
            f"The table has rows for channels {listing(channels.unique())} of the same files. "
            f"Choose one, as with --where channel={channels[0]}."
        )


def _predictors(
    table: pd.DataFrame, target: str, given: Sequence[str] | None, notes: list[str]
) -> tuple[str, ...]:
    def holds_target(name: str) -> bool:
        return bool(columns.factors(name) & columns.factors(target))

    if given:
        if leaking := list(filter(holds_target, given)):
            raise InputError(f"{leaking[0]!r} is part of the target, so it cannot be a feature.")
        return tuple(dict.fromkeys(map(columns.canonical, given)))
    found = [columns.canonical(name) for name in table.columns if columns.is_decay_feature(name)]
    names = [name for name in found if not holds_target(name)]
    # A feature that most rows lack would take those rows with it.
    empty = [name for name in names if 2 * columns.column(table, name).isna().sum() > len(table)]
    if empty:
        notes.append(f"Not used, because most rows have no value: {listing(empty)}.")
    if len(empty) == len(names):
        raise InputError(
            "The table has no decay features, such as counts_avg or fit_rate. Make it with "
            "`flimfast features`, or name the predictors with --features."
        )
    # In a fixed order, since seeded models would otherwise depend on the order of the columns.
    return tuple(sorted(set(names) - set(empty), key=_feature_order))


def _feature_order(name: str) -> tuple[int, list[int]]:
    known = columns.CURVE_FEATURES + columns.LIFETIME_FEATURES
    return name.count("*"), [known.index(part) for part in name.split("*")]


def _groups(
    table: pd.DataFrame, names: Sequence[str] | None
) -> tuple[NDArray[np.intp] | None, str | None]:
    if not names:
        # The cells of one image are not independent.
        if columns.find_column(table, "file") is not None:
            codes = pd.factorize(columns.column(table, "file"), use_na_sentinel=False)[0]
            if _MIN_GROUPS <= codes.max() + 1 < len(codes):
                return codes, "file"
        return None, None
    cells = [columns.labels(table, name) for name in names]
    for name, labels in zip(names, cells, strict=True):
        if (empty := np.flatnonzero(labels == "")).size:
            raise InputError(f"Column {name!r} is empty in {places(table, empty)}. Fill it in.")
    codes = pd.MultiIndex.from_arrays(cells).factorize()[0]
    grouping = " and ".join(names)
    if codes.max() + 1 < _MIN_GROUPS:
        raise InputError(
            f"Too few groups: {grouping} has {codes.max() + 1}, and holding some out needs "
            f"{_MIN_GROUPS}."
        )
    return codes, grouping


def _has_split_column(table: pd.DataFrame) -> bool:
    if columns.find_column(table, "split") is None:
        return False
    return {"train", "test"} <= set(columns.labels(table, "split"))


def _given_split(table: pd.DataFrame, name: str) -> NDArray[np.bool_]:
    cells = columns.labels(table, name)
    if (wrong := np.flatnonzero(~np.isin(cells, ["train", "test"]))).size:
        raise InputError(
            f"Column {name!r} must say 'train' or 'test', but {places(table, wrong[:1])} has "
            f"{str(cells[wrong[0]])!r}."
        )
    if "test" not in cells:
        raise InputError(f"Column {name!r} marks no usable row as 'test'.")
    return np.asarray(cells == "test")


def _random_split(target: Floats, groups: NDArray[np.intp] | None, seed: int) -> NDArray[np.bool_]:
    if groups is None:
        rows = np.arange(len(target))
        return np.isin(rows, train_test_split(rows, test_size=_TEST_SHARE, random_state=seed)[1])
    # A few groups drawn freely often have much the same target, which makes their R² meaningless.
    generator = np.random.default_rng(seed)
    ordered = np.argsort(np.bincount(groups, target) / np.bincount(groups), kind="stable")
    strata = np.array_split(ordered, math.ceil(_TEST_SHARE * len(ordered)))
    return np.isin(groups, [generator.choice(stratum) for stratum in strata])
