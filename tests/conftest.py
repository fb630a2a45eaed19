import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real measurements from other labs."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("FLIMFAST_DATA", default))
    if not folder.is_dir():
        pytest.skip("no real measurements: set FLIMFAST_DATA")
    return folder
