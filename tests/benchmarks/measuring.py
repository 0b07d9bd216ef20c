"""Timing a command as a whole process, and watching its memory."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

SCRIPTS = Path(__file__).parent / "scripts"


@dataclass
class Measured:
    seconds: float = 0.0
    largest_process_mb: float = 0.0
    samples: list = field(default_factory=list)
    """Each is the memory of all processes in MB, and what the probe returned."""
    survivors: list = field(default_factory=list)


def measure(command, probe=lambda: None, watch_memory=False, statuses=(0,)):
    result, seen = Measured(), set()
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = psutil.Popen([str(part) for part in command], stdout=output, stderr=subprocess.STDOUT)
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                seen.update(family)
                sizes = [member.memory_info().rss / 1e6 for member in family]
                result.largest_process_mb = max(result.largest_process_mb, *sizes)
                result.samples.append((sum(sizes), probe()))
            time.sleep(0.1)
        status = process.wait()
        result.seconds = time.perf_counter() - started
        if status not in statuses:
            output.seek(0)
            sys.exit(f"{command} ended with status {status}:\n{output.read().decode()[-3000:]}")
    result.survivors = psutil.wait_procs(seen, timeout=2)[1]
    return result
