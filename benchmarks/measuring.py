"""Times one whole process."""

import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True, order=True)
class Measure:
    seconds: float
    cpu_seconds: float
    """The process's own; a database server's is not counted."""
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} / {self.cpu_seconds:.1f} / {self.peak_megabytes:.0f}"


def measure(command: list[str]) -> Measure:
    with tempfile.TemporaryFile("w+") as output:
        started, cpu, peak = time.perf_counter(), 0.0, 0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.Error):
                cpu, peak = sum(process.cpu_times()[:4]), max(peak, process.memory_info().rss)
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{command[1]} failed:\n{output.read()[-3000:]}")
    return Measure(seconds, cpu, peak / 2**20)
