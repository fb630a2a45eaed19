"""Opening a page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess
import tempfile

import pytest

OPTIONS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--virtual-time-budget=20000",
)
PROBE = """<script>
const pause = () => new Promise((resolve) => setTimeout(resolve, 300));
const all = (selector) => [...document.querySelectorAll(selector)];
pause().then(async () => { %s }).catch((error) => errors.push(String(error))).then((value) => {
  const innerText = JSON.stringify({ value, errors });
  document.body.replaceChildren(Object.assign(document.createElement("output"), { innerText }));
});
</script>"""
LISTENER = """<script>const errors = [];
onerror = (text) => errors.push(text);
onunhandledrejection = ({ reason }) => errors.push(String(reason));
</script>"""


def chromium(page, *options):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        pytest.skip("needs Chromium")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [
            program,
            *OPTIONS,
            *as_root,
            f"--user-data-dir={profile}",
            *options,
            page.as_uri(),
        ]
        return subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()


def evaluate(page, code):
    """Return what the body of an async function returns in the loaded page, which must not err."""
    text = page.read_text(encoding="utf-8").replace("<head>", "<head>" + LISTENER, 1)
    probed = page.with_name("probed.html")
    probed.write_text(text.replace("</body>", PROBE % code + "</body>"), encoding="utf-8")
    shown = re.findall("<body><output>(.*)</output>", chromium(probed, "--dump-dom"))
    assert shown, "the page did not finish"
    answer = json.loads(html.unescape(shown[0]))
    assert answer["errors"] == []
    return answer["value"]
