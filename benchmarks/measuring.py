"""Runs a command and measures what it used."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    # Of the process and all its children.
    cpu_seconds: float
    # Of the largest of them.
    peak_mb: float


def measure(command: Sequence[object]) -> Usage:
    """Through a small process: the kernel counts a parent's memory towards its child's peak."""
    answer = subprocess.check_output([sys.executable, __file__, *map(str, command)])
    return Usage(*json.loads(answer))


if __name__ == "__main__":
    started = time.monotonic()
    subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print([time.monotonic() - started, cpu_seconds, usage.ru_maxrss * 1024 / 1e6])
