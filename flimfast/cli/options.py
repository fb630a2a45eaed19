"""The options that several commands share, declared once."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from flimfast.batch.job import PLACE_SETTINGS, READING_OPTIONS, Job
from flimfast.cli.config import apply_config

_FILES = typer.Argument(
    metavar="FILE", help="Files, folders or globs.", readable=False, show_default=False
)
Files = Annotated[list[Path], _FILES]
Output = Annotated[Path, typer.Option("--output", "-o", help="Where the results go.")]
Device = Annotated[str | None, typer.Option(metavar="cpu|cuda", help="Where to compute.")]
Threads = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Threads to compute on. Default: all cores.")
]


def _option(kind: Any, metavar: str, text: str, **more: Any) -> Any:
    return Annotated[kind | None, typer.Option(metavar=metavar, help=text, **more)]


_READING = {
    "period": _option(float, "NS", "Time between laser pulses, if the file lacks it."),
    "frequency": _option(float, "MHZ", "The laser's repetition rate, instead of --period."),
    "bin_width": _option(float, "NS", "Width of a time bin, if the file lacks it."),
    "channel": _option(
        list[int],
        "N",
        "A channel by the instrument's number; repeatable. Default: all with a decay.",
    ),
    "frames": _option(
        str, "WHICH", "Frames to sum, such as 3, 2:5 or 0,2; 'each' keeps a series. Default: all."
    ),
    "axes": _option(str, "LETTERS", "The axes of a plain array, such as YXH (H is time)."),
    "variable": _option(str, "NAME", "The variable to read from a MAT, HDF5 or NPZ file."),
}
_RUNNING = {
    "watch": Annotated[
        bool, typer.Option("--watch", help="Keep running, and take new files once they are whole.")
    ],
    "figures": Annotated[
        bool, typer.Option("--figures", help="Also write a PDF figure for each input.")
    ],
    "scale": _option(
        tuple[float, float], "LOW HIGH", "Ends of the lifetime colour scale in all pictures, in ns."
    ),
    "scheduler": _option(str, "ADDRESS", "Run on the Dask cluster of this scheduler."),
    "memory": _option(float, "GB", "Memory for the inputs that are in work at once. Default: 2."),
}
_CONFIG = _option(
    Path,
    "FILE.toml",
    "Read settings from a file. Options override it.",
    is_eager=True,
    callback=apply_config,
)


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Add the reading options to a command, which gets those given as ``reading``."""

    def call(**given: Any) -> None:
        reading = _take_reading(given)
        command(reading={k: v for k, v in reading.items() if v is not None}, **given)

    return _declare(call, command, [*_own(command, "reading"), *_parameters(_READING)])


def batch_command(make_job: Callable[..., Job]) -> Callable[..., None]:
    """Turn a function that makes a job into a command that runs it over many files.

    The function declares its own options, and gets the fields that all jobs have as ``common``.
    """

    def call(inputs: list[Path], output: Path, config: Path | None, **given: Any) -> None:
        from flimfast.cli.running import run_and_tell

        running = {name: given.pop(name) for name in _RUNNING}
        common = _take_reading(given) | {name: given.pop(name) for name in PLACE_SETTINGS}
        run_and_tell(make_job(common=common, **given), inputs, output, **running)

    parameters = [
        *_parameters({"inputs": Files, "output": Output}, required=True),
        *_own(make_job, "common"),
        *_parameters(_READING | {"config": _CONFIG} | _RUNNING),
        *_parameters({"device": Device, "threads": Threads}),
    ]
    return _declare(call, make_job, parameters)


def _take_reading(given: dict[str, Any]) -> dict[str, Any]:
    reading = {name: given.pop(name) for name in READING_OPTIONS}
    channels = tuple(reading["channel"] or ())
    return reading | {"channel": channels[0] if len(channels) == 1 else channels or None}


def _parameters(types: dict[str, Any], required: bool = False) -> list[inspect.Parameter]:
    def default(kind: Any) -> Any:
        return inspect.Parameter.empty if required else False if kind.__origin__ is bool else None

    keyword = inspect.Parameter.KEYWORD_ONLY
    return [
        inspect.Parameter(name, keyword, default=default(kind), annotation=kind)
        for name, kind in types.items()
    ]


def _own(function: Callable[..., Any], leave_out: str) -> list[inspect.Parameter]:
    declared = inspect.signature(function, eval_str=True).parameters.values()
    return [p.replace(kind=p.KEYWORD_ONLY) for p in declared if p.name != leave_out]


def _declare(
    call: Any, function: Callable[..., Any], parameters: list[inspect.Parameter]
) -> Callable[..., None]:
    """Give `call` the signature and the help text that Typer builds a command from."""
    call.__name__, call.__doc__ = function.__name__, function.__doc__
    call.__signature__ = inspect.Signature(parameters)
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command: Callable[..., None] = call
    return command
