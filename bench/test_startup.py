import subprocess
import sys

import pytest


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("work", "arguments", "at_most"),
    [
        ("import flimfast", ("-c", "import flimfast"), 1.5),
        ("flimfast --help", ("-m", "flimfast", "--help"), 3),
        ("flimfast fit --help", ("-m", "flimfast", "fit", "--help"), 3),
        ("import flimfast and ff.fit", ("-c", "import flimfast; flimfast.fit"), None),
    ],
)
def test_start(compare, work, arguments, at_most):
    numpy = python("-c", "import numpy")
    compare(work, python(*arguments), numpy, "import numpy", at_most and 1 / at_most)
