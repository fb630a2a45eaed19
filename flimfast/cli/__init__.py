"""The ``flimfast`` command. Each sub-command is a module, imported only when it is called."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from flimfast import __version__
from flimfast.cli.console import say, warn
from flimfast.errors import DeviceError, InputError

COMMANDS = {
    "demo": "Simulate, reconstruct, fit and segment, and write a report.",
    "info": "Show the axes, timing, channels and photons of files.",
    "fit": "Fit lifetimes in images or single decays.",
    "reconstruct": "Make lifetime images from single-pixel measurements.",
    "segment": "Find the foreground and cluster its phasors.",
    "features": "Make a table of decay features.",
    "regress": "Learn to predict a column of a table from its features.",
    "predict": "Apply a saved model to recordings or a table.",
    "simulate": "Write simulated measurements.",
    "train": "Train a reconstruction network.",
    "doctor": "Check the installation and its devices.",
}

# Plain help starts faster than Rich's, and leaves square brackets alone.
_PLAIN: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 100},
}


class _LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"{__name__}.{cmd_name}")
        single = typer.Typer(**_PLAIN)
        single.command(cmd_name)(getattr(module, cmd_name))
        return typer.main.get_command(single)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


app = typer.Typer(cls=_LazyCommands, no_args_is_help=True, **_PLAIN)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"flimfast {__version__}")
        raise typer.Exit


@app.callback()
def _flimfast(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fluorescence lifetime imaging from photon counts.

    The exit status is 0 when all is done, 1 when some input failed, and 2 for a wrong call.
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command line, and exit with its status."""
    try:
        # Folders and globs are expanded by the commands, so that --watch can expand them again.
        app(arguments, prog_name="flimfast", windows_expand_args=False)
    except (InputError, DeviceError) as error:
        warn(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        warn(f"Error: {error}")
        sys.exit(1)
    sys.exit(0)
