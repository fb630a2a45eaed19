"""The CUDA source text that CuPy compiles."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from flimfast.backend import _core

COMPILE_OPTIONS = ("--std=c++17",)
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def kernel_folder() -> Path:
    """Return the folder of the .cu files: beside the compiled core, or else in the checkout."""
    installed = Path(_core.__file__).with_name("kernels")
    return installed if installed.is_dir() else Path(__file__).parents[2] / "kernels"


@cache
def cuda_source(file: str) -> str:
    """Return a .cu file with its headers inlined, so that CuPy's cache notices their changes."""
    seen = set()

    def inline(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (kernel_folder() / name).read_text(encoding="utf-8")
        return _INCLUDE.sub(lambda match: inline(match[1]), text)

    return inline(file)
