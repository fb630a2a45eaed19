"""Runs the benchmarks, publishes their figures, and compares runs. See docs/performance.md."""

import json
import os
import subprocess
import sys
from pathlib import Path

import click

from bench.figures import MISSED_TARGET, describe, slowdowns
from bench.manual import publish

ROOT = Path(__file__).parents[1]
LIBRARIES = "OMP", "OPENBLAS", "MKL", "NUMBA"  # whose threads a peer might use
FILE = click.Path(dir_okay=False, path_type=Path)
# Among hundreds of ratios some fall by chance, or with the place of an array in memory. A real
# slowdown shows in every new process.
ATTEMPTS = 6
app = click.Group(help=__doc__)


def measure(saved, *selection):
    """Return pytest's exit status, or MISSED_TARGET."""
    saved.parent.mkdir(parents=True, exist_ok=True)
    saved.unlink(missing_ok=True)
    settings = dict.fromkeys((f"{name}_NUM_THREADS" for name in LIBRARIES), "1")
    settings["PYTHONDONTWRITEBYTECODE"] = ""  # or each start would compile the libraries again
    command = ["pytest", "-q", *selection, f"--figures={saved.resolve()}"]
    timings = saved.resolve().with_suffix(".timings.json")
    command += ["--benchmark-quiet", f"--benchmark-json={timings}"]
    return subprocess.run(
        [sys.executable, "-m", *command], cwd=ROOT, env=os.environ | settings
    ).returncode


def read(saved):
    return json.loads(saved.read_text(encoding="utf-8"))


@app.command()
@click.argument("saved", type=FILE, default=ROOT / "build/bench.json")
def run(saved):
    """Run every benchmark, save the JSON, and rewrite the table and chart of the manual."""
    status = measure(saved, "bench")
    publish(read(saved), ROOT / "docs")
    sys.exit(status)


@app.command()
@click.argument("saved", type=FILE)
def table(saved):
    """Rewrite the manual's table from a saved run, such as that of bench/gpu.sh."""
    publish(read(saved), ROOT / "docs")


@app.command()
@click.argument("saved", type=FILE)
@click.option("--tolerance", default=0.2, help="The share by which a ratio may fall.")
@click.option("--only", default="", help="Choose cases, as pytest's -k does.")
def compare(saved, tolerance, only):
    """Run the benchmarks, and fail where a ratio has fallen."""
    before, fresh = read(saved), ROOT / "build/bench-compared.json"
    selection = "bench", "-k", only
    for _ in range(ATTEMPTS):
        if measure(fresh, *selection) not in (0, MISSED_TARGET):
            sys.exit("The benchmarks did not all run.")
        if not (slower := slowdowns(before, read(fresh), tolerance)):
            break
        before["figures"] = [old for old, _ in slower]
        selection = {new["case"] for _, new in slower}
    for old, new in slower:
        print(f"Slower: {describe(new)}, from {old['value']:.3g}x")
    print(f"{len(slower)} ratio(s) fell by more than {tolerance:.0%}.")
    sys.exit(1 if slower else 0)


if __name__ == "__main__":
    app()
