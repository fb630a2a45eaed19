"""The shell of every HTML page: one file that needs no network."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from flimfast import __version__
from flimfast.report.text import cell, counted, heading

_HERE = Path(__file__).parent


@cache
def environment() -> Environment:
    """Return the templates' environment, which escapes every value."""
    templates = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"cell": cell, "counted": counted, "heading": heading}
    templates.globals |= {"static": _static, "version": __version__}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def document(title: str, body: Markup) -> str:
    """Return a whole page with the report's style."""
    return environment().get_template("page.html").render(title=title, body=body)


def _static(name: str) -> Markup:
    return Markup((_HERE / "static" / name).read_text(encoding="utf-8"))
