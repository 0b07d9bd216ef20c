import pytest

from support.datasets import unpack_stored


@pytest.fixture
def stored(tmp_path):
    """A fresh copy of the runs and exports of format version 1."""
    return unpack_stored("version_1", tmp_path / "stored")


@pytest.fixture
def stored_v2(tmp_path):
    """A fresh copy of the run, the exports and the undo log of format version 2."""
    return unpack_stored("version_2", tmp_path / "stored_v2")
