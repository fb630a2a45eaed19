import json
import re
import subprocess

import numpy as np
import pytest

from flimfast.cli import main
from flimfast.io import describe
from tests.io import writers
from tests.io.test_measurements import PAIRS

IMAGE = writers.cube(4, 5, 64)


@pytest.fixture
def info(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["info", *map(str, arguments)])
        return subprocess.CompletedProcess(arguments, stopped.value.code, *capsys.readouterr())

    return call


def test_says_what_each_file_holds_and_lacks(info, tmp_path):
    writers.sdt(tmp_path / "a.sdt", [0 * IMAGE, IMAGE], sync=(8e7, 8e7))
    np.save(tmp_path / "b.npy", IMAGE)
    (tmp_path / "c.ptu").write_bytes(b"PQTTTR")
    writers.referenced(tmp_path / "d.R64", np.ones((5, 4, 4)))
    done = info(tmp_path)
    assert done.returncode == 1
    assert "c.ptu" in done.stderr
    assert "Traceback" not in done.stderr
    sdt, npy, r64 = re.split(r"\n(?=\S)", re.sub(r"(?<=\S) +", " ", done.stdout))
    for row in ("YXH 4 x 5 x 64", "window 10 ns", "12.5 ns, 80 MHz", "channels 1", "Channel 0"):
        assert row in sdt
    assert f"photons {IMAGE.sum()}" in npy
    assert "bin width not in the file" in npy
    assert "period not in the file" in r64


def test_options_and_json(info, tmp_path):
    np.save(path := tmp_path / "a.npy", IMAGE)
    facts = json.loads(info(path, "--bin-width", 0.125, "--frequency", 80, "--json").stdout)
    assert (facts["window_ns"], facts["period_ns"]) == (8, 12.5)
    assert facts["given"] == ["bin_width", "period"]
    assert info(path, "--period", -1).returncode == 2


def test_single_pixel_files(tmp_path):
    np.savez(tmp_path / "a.npz", counts=PAIRS, axes="PSH")
    assert describe(tmp_path / "a.npz")["axes"] == {"P": 64, "S": 2, "H": 32}
    assert describe(tmp_path / "a.npz")["bin_width_ns"] is None
    np.save(tmp_path / "b.npy", PAIRS.sum(-1).ravel())
    assert describe(tmp_path / "b.npy")["axes"] == {"P": 64, "S": 2}
