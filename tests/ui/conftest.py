import subprocess
import sys
from pathlib import Path

import pytest

from support.paths import CHECKOUT


@pytest.fixture(scope="session")
def extension_zip(tmp_path_factory):
    command = [
        sys.executable,
        CHECKOUT / "scripts" / "build_extension.py",
        "--out",
        tmp_path_factory.mktemp("zip"),
    ]
    return Path(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip())
