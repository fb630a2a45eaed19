import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.parametrize(
    ("script", "options", "lifetimes"),
    [
        ("live_scan.py", ["--frames", "10"], [1.4, 2.8]),
        ("live_single_pixel.py", [], [0.5, 0.9, 1.4]),
    ],
)
def test_a_live_example_finds_its_lifetimes(tmp_path, script, options, lifetimes):
    picture = tmp_path / "view.png"
    run = subprocess.run(
        [sys.executable, EXAMPLES / script, "--save", picture, *options],
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 0, run.stderr
    found = [float(value) for value in re.findall(r": (\S+) ns", run.stdout)]
    assert found == pytest.approx(lifetimes, rel=0.04)
    assert picture.read_bytes().startswith(b"\x89PNG")
