"""Tests a zip archive without extracting it."""

import lzma
import zipfile
import zlib
from pathlib import Path

from ...core.errors import InputError
from ...jobs.progress import Counter, Progress
from ..findings import CheckResult, finding

_BLOCK_BYTES = 1 << 20


def check_archive(path: Path, progress: Progress) -> CheckResult:
    """Reads every member to its end, and reports the first damage."""

    def truncated(message: str) -> CheckResult:
        return CheckResult([finding("truncated-archive", path.name, message)])

    if path.with_suffix(".z01").exists():
        remedy = "Join the parts first: zip -s 0 NAME.zip --out whole.zip"
        raise InputError(path, "it is one part of a split archive", remedy)
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return truncated("its table of contents, which comes last, is missing or damaged")
    with archive:
        counter = Counter(progress, "Reading", len(archive.infolist()))
        for member in archive.infolist():
            try:
                with archive.open(member) as content:  # the checksum is tested on reaching the end
                    while content.read(_BLOCK_BYTES):
                        pass
            except (RuntimeError, NotImplementedError) as error:
                remedy = "Extract it, and check the folder"
                raise InputError(path, f"it cannot be tested ({error})", remedy) from None
            except (zipfile.BadZipFile, EOFError, OSError, ValueError, zlib.error, lzma.LZMAError) as error:
                return truncated(f"{member.filename} is damaged ({error})")
            counter.step()
    return CheckResult()
