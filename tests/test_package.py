"""The package as it is installed: its version, its demo, and where it may be put."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import flimfast as ff
from flimfast.backend import _core
from flimfast.batch.demo import CELL_LIFETIMES


def run(*arguments, cwd, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    assert ff.__version__ == project["project"]["version"]


def test_doctor_fits_a_known_decay(tmp_path):
    lines = run("-m", "flimfast", "doctor", cwd=tmp_path).splitlines()
    facts = {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}
    assert facts["Test fit, cpu"] == "correct"
    assert _core.available_targets()[-1] in facts["Instruction set"]


def test_the_demo_finds_the_truth_and_compiles_nothing_the_second_time(tmp_path):
    run("-m", "flimfast", "demo", cwd=tmp_path)
    results = {path.name.split("-")[1]: ff.load(path) for path in (tmp_path / "demo").glob("*-*-*")}
    samples = {
        name: np.load(tmp_path / f"demo/samples/{name}.npz") for name in ("cells", "letters")
    }
    for command, sample in (("fit", "cells"), ("reconstruct", "letters")):
        truth, bright = samples[sample]["true_lifetime"], samples[sample]["true_intensity"] > 100
        found = results[command].maps["mean_lifetime_intensity_weighted_ns"]
        assert np.median(np.abs(found[bright] / truth[bright] - 1)) < 0.06
    clusters = results["segment"].tables["clusters"]
    np.testing.assert_allclose(clusters["phase_lifetime_ns"], CELL_LIFETIMES, rtol=0.02)
    assert (tmp_path / "demo/index.html").exists()

    log = run("-m", "flimfast", "demo", "-o", "again", cwd=tmp_path, NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in log
    assert "data saved" not in log


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX paths")
def test_it_runs_where_neither_the_install_nor_the_home_can_be_written(tmp_path):
    # Permissions do not stop root, so a file stands wherever a folder would have to be made.
    package = tmp_path / "site" / "flimfast"
    shutil.copytree(Path(ff.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(_core.__file__, package / "backend")
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    code = f"""
import site, sys
sys.path[:0] = [{str(package.parent)!r}, *{sys.path!r}]
import flimfast, flimfast.cli
assert flimfast.__file__.startswith({str(package)!r})
flimfast.cli.main(["demo"])
"""
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"), str(tmp_path / "home"))
    # -S leaves out the import hook of an editable install, which would find the checkout.
    assert "Report:" in run("-S", "-c", code, cwd=tmp_path, **homes)
