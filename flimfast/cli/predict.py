"""`flimfast predict`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from flimfast.cli import console
from flimfast.cli.declaring import Option
from flimfast.cli.features import Cells
from flimfast.cli.options import Device, Files, Threads, with_reading
from flimfast.errors import InputError, listing

_SHOWN = ("file", "line", "region", "prediction", "lower", "upper", "outside_features")
_SHOWN_FEATURES = 3


@with_reading
def predict(
    model: Annotated[
        Path, Option("MODEL", "A model.onnx from `regress`, or its folder.", positional=True)
    ],
    files: Files,
    reading: dict[str, Any],
    output: Annotated[
        Path | None, Option("TABLE", "Write a CSV table, in place of printing.", "-o")
    ] = None,
    cells: Cells = None,
    irf: Annotated[
        Path | None,
        Option("FILE", "The instrument response. Default: as in training."),
    ] = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Apply a saved model to recordings, or to a table of features."""
    from flimfast.batch.features import FeaturesJob
    from flimfast.batch.inputs import find_inputs
    from flimfast.batch.predictions import predict_files
    from flimfast.io.models import load_model
    from flimfast.io.writing import write_csv

    trained = load_model(model)
    if output is not None:
        _check_output(output)
    job = FeaturesJob(cells=cells, irf=irf, device=device, threads=threads, **reading)
    paths = find_inputs(files, ignore=[path for path in (irf, output) if path])
    top = os.path.commonpath([path.parent for path in paths])
    rows: list[dict[str, Any]] = []
    failed = False
    for path, found in predict_files(trained, paths, job):
        name = path.relative_to(top).as_posix()
        if isinstance(found, InputError):
            failed = True
            console.warn(f"Failed: {name}: {found}")
            continue
        for row in found.to_dict("records"):
            rows.append({"file": name} | row)
            if rows[-1]["file"] == str(path):
                rows[-1]["file"] = name
    if rows and output is not None:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_csv(output, rows)
        console.say(f"Predictions of {trained.target} for {len(rows)} decays: {output}")
    elif rows:
        _show(rows, f"{trained.target}, by {trained.name}", trained.coverage)
    if outside := sum(row["outside_training_range"] for row in rows):
        console.warn(
            f"{outside} of {len(rows)} decays lie outside the training range, so their "
            "predictions cannot be trusted."
        )
    if failed:
        sys.exit(1)


def _check_output(output: Path) -> None:
    if output.is_dir():
        raise InputError(f"The output is a table, such as {output / 'predicted.csv'}.")
    if output.exists() and output.stat().st_size:
        with output.open("rb") as stream:
            if b"outside_training_range" not in stream.readline(1 << 20):
                raise InputError(f"{output} exists, and holds no predictions. Choose another name.")


def _show(rows: list[dict[str, Any]], title: str, coverage: float | None) -> None:
    shown = [name for name in _SHOWN if any(name in row for row in rows)]
    for row in rows:
        row["outside_features"] = listing(row["outside_features"].split(), _SHOWN_FEATURES)
    title += f", with {coverage:.0%} intervals" if coverage else ""
    console.table(shown, ([row.get(name) for name in shown] for row in rows), title)
