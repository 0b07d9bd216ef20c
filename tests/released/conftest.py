import tarfile

import pytest

from support.paths import DATA


def unpacked(version, folder):
    with tarfile.open(DATA / version / "stored.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def stored(tmp_path):
    """A fresh copy of the runs and exports of format version 1."""
    return unpacked("version_1", tmp_path / "stored")


@pytest.fixture
def stored_v2(tmp_path):
    """A fresh copy of the run, the exports and the undo log of format version 2."""
    return unpacked("version_2", tmp_path / "stored_v2")
