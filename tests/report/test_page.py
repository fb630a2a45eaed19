import re
from dataclasses import replace

import numpy as np
import pytest

import flimfast as ff
from flimfast.batch import run
from flimfast.report import panels, pictures, stored
from tests.batch.arrival import ArrivalJob, write_input, write_inputs
from tests.report.browser import evaluate


class EveryPanel(ArrivalJob):
    def analyse(self, path, data, shared):
        outcome, rng = super().analyse(path, data, shared), np.random.default_rng(0)
        labels, (g, s) = rng.integers(0, 3, (6, 8)), rng.uniform(0.3, 0.5, (2, 6, 8))
        more = [
            panels.labels(labels),
            panels.phasor(g, s, labels=labels, frequency=80, centres=[[0.3, 0.4], [0.4, 0.4]]),
            panels.phasor(g, s),
            panels.curves([1, 2, 3], {"a": [1, 0, 9], "b": [3, 2, 1]}, log=True, marks={"c": 2}),
        ]
        (channel,) = outcome.channels
        shown = replace(channel, panels=[*channel.panels, *more], notes=["</script><b>note"])
        return replace(outcome, channels=[shown])


def test_the_report_in_a_browser(tmp_path):
    write_input(tmp_path / "in" / "<b>=1+1.sdt", lifetime=0.3, peak=200)
    write_input(tmp_path / "in" / "slow.npy", lifetime=1.5, peak=10)
    (tmp_path / "in" / "z<b>broken.npy").write_bytes(b"")
    page = run(EveryPanel(), tmp_path / "in", tmp_path / "out").report
    assert not re.search(r"""(src|href)=["']?(https?:)?//""", page.read_text(encoding="utf-8"))
    alone = page.rename(tmp_path / "alone.html")
    seen = evaluate(
        alone,
        """
        const names = () => all("#inputs .name").map((cell) => cell.textContent);
        const pixels = (c) => c.getContext("2d").getImageData(0, 0, c.width, c.height).data;
        const before = names();
        all("#inputs th").find((header) => header.textContent === "photons").click();
        const [, panel, decay] = unpack(report.inputs[0].contents).panels;
        const saved = await sharpCopy(decay, report.inputs[0]);
        return {
          before, after: names(), bold: all("b").length,
          notes: all(".note").map((n) => n.textContent),
          thumbnails: all(".thumbnail > img").length, limits: limitsOf(panel), saved: saved.size,
          shades: all("figure canvas").map((c) => new Set(new Uint32Array(pixels(c).buffer)).size),
          lifetimes: [...pixels(paint(panel))],
        };""",
    )
    assert seen["before"] == ["z<b>broken.npy", "<b>=1+1.sdt", "slow.npy"]
    assert seen["after"] == ["z<b>broken.npy", "slow.npy", "<b>=1+1.sdt"]
    assert (seen["bold"], seen["thumbnails"]) == (0, 2)
    assert seen["notes"] == ["</script><b>note"] * 2
    assert len(seen["shades"]) == 2 * 8
    assert min(seen["shades"]) > 20
    assert seen["saved"] > 10_000

    fast, slow = ff.load(tmp_path / "out")
    low, high = seen["limits"]
    assert low < np.median(fast.maps["arrival_ns"]) < np.median(slow.maps["arrival_ns"]) < high
    expected = pictures.pixels_of(stored.read_panels(fast.folder)[1][1], (low, high))
    drawn = np.reshape(seen["lifetimes"], (6, 8, 4))[..., :3]
    np.testing.assert_allclose(drawn, expected, atol=2)


def test_a_large_batch_loads_the_input_that_is_chosen(tmp_path):
    write_inputs(tmp_path / "in", 25)
    write_input(tmp_path / "in" / "é #1%?.npy")
    page = run(ArrivalJob(), tmp_path / "in", tmp_path / "out").report
    seen = evaluate(
        page,
        """
        const shown = () => [all("h2").map((h) => h.firstChild.data), all("figure canvas").length];
        await showing;
        const first = shown();
        all("#results tr").at(-1).click();
        await pause();
        await showing;
        return [first, shown(), report.inputs.some((input) => input.contents)];""",
    )
    assert seen == [[["cell000.npy"], 4], [["é #1%?.npy"], 4], False]


@pytest.mark.parametrize("name", ["<b>=1+1.npy", "{{ 7 * 7 }}.npy"])
def test_a_saved_result_shows_itself_in_jupyter(tmp_path, name):
    run(ArrivalJob(), write_input(tmp_path / name), tmp_path / "out")
    shown = ff.load(tmp_path / "out")[0]._repr_html_()
    assert name.replace("<b>", "&lt;b&gt;") in shown
    assert "data:image/png;base64," in shown
