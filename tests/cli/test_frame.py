import os
import subprocess
import sys

import pytest

import flimfast as ff
from flimfast.cli import COMMANDS
from tests.batch.arrival import ROOT, contents, main, start, write_input, write_inputs


@pytest.fixture
def call(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, "".join(capsys.readouterr())

    return call


def test_help_lists_the_commands_without_importing_any_analysis():
    command = [sys.executable, "-X", "importtime", "-m", "flimfast", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert all(name in shown.stdout for name in COMMANDS)
    assert "numpy" not in shown.stderr


@pytest.mark.parametrize("command", list(COMMANDS))
def test_each_command_has_help(call, command):
    status, text = call(command, "--help")
    assert status == 0
    assert f"flimfast {command}" in text


def test_exit_status(call, tmp_path):
    good, bad = write_inputs(tmp_path, 2)
    bad.write_bytes(b"")
    assert call("arrival", good, "-o", tmp_path / "out")[0] == 0
    status, text = call("arrival", good, bad, "-o", tmp_path / "out")
    assert status == 1
    assert "cell001.npy is damaged" in text
    assert "1 skipped as already done, 1 failed" in text
    for wrong in (
        ["nonsense"],
        ["arrival", good],
        ["arrival", good, "-o", good],
        ["arrival", tmp_path / "absent.npy", "-o", tmp_path / "never"],
        ["arrival", good, "-o", tmp_path / "never", "--memory", "0"],
        ["arrival", good, "-o", tmp_path / "never", "--scale", "2", "1"],
        ["arrival", good, "-o", tmp_path / "never", "--device", "abacus"],
    ):
        status, text = call(*wrong)
        assert (status, "Error" in text) == (2, True)
    assert not (tmp_path / "never").exists()


def test_names_are_not_markup_or_control_codes(call, tmp_path):
    path = write_input(tmp_path / "[bold]a:smile:\x1b[2J.npy")
    status, text = call("arrival", path, "-o", tmp_path / "out")
    assert status == 0
    assert text.count("[bold]a:smile:?[2J.npy") == 2


def test_the_written_settings_repeat_the_run_from_anywhere(call, tmp_path, monkeypatch):
    write_inputs(tmp_path / "day [1]", 2)
    monkeypatch.chdir(tmp_path / "day [1]")
    (tmp_path / "delay.txt").write_text("0.25")
    options = "--delay", "../delay.txt", "--gain", 2, "--relative", "--scale", 0, 1, "--frames", "3"
    call("arrival", "*.npy", "-o", "out", "--channel", 1, "--channel", 2, *options)
    first = tmp_path / "day [1]" / "out"
    monkeypatch.chdir(tmp_path)
    assert "2 skipped" in call("arrival", "--config", first / "settings.toml")[1]
    assert call("arrival", "--config", first / "settings.toml", "-o", "again")[0] == 0
    assert contents(first) == contents(tmp_path / "again")
    call("arrival", "--config", first / "settings.toml", "-o", "other", "--gain", 3)
    assert ff.load("other")[0].settings == ff.load(first)[0].settings | {"gain": 3.0}


def test_paths_in_a_config_start_at_its_folder(call, tmp_path):
    write_inputs(tmp_path / "in", 1)
    text = '\ufeffinputs = "in"\r\noutput = "out"\r\nbin-width = 1\r\nchannel = 2'
    (tmp_path / "mine.toml").write_bytes(text.encode())
    assert call("arrival", "--config", tmp_path / "mine.toml")[0] == 0
    settings = ff.load(tmp_path / "out")[0].settings
    assert (settings["bin_width"], settings["channel"]) == (1.0, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gian = 2", "unknown setting 'gian'"),
        ("gain = ", "cannot be read as TOML"),
        ("threads = 2.5", "--threads"),
        ("gain = [1, 2]", "one value"),
        ("[gain]", "not a table"),
        ('command = "fit"', "flimfast fit"),
    ],
)
def test_a_wrong_config_names_its_fault(call, tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    path = write_input(tmp_path / "cell.npy")
    status, shown = call(
        "arrival", path, "-o", tmp_path / "out", "--config", tmp_path / "mine.toml"
    )
    assert status == 2
    assert cause in shown


def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pytest.importorskip("pty").openpty()
    write_inputs(tmp_path / "in", 3)
    (tmp_path / "in" / "[red].npy").write_bytes(b"")
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    with start(tmp_path / "in", "-o", tmp_path / "out", stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # noqa: PT011, PT012, PTH123
            while piece := terminal.read(4096):
                shown += piece
            raise OSError  # where the end of a terminal is no error
    assert process.returncode == 1
    assert all(text in shown for text in (b"4/4", b"left", b"[red].npy is damaged"))
