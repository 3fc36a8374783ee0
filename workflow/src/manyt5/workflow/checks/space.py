"""This module finds out how much can still be written to a folder."""

import math
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Space:
    bytes: float
    files: float
    # These say how full the quota or the file system is, whichever is fuller.
    used_share_of_bytes: float = field(default=0.0, compare=False)
    used_share_of_files: float = field(default=0.0, compare=False)


def free_space(folder: Path) -> Space:
    """Gives the file system's room, or what a Lustre project's quota leaves of it."""
    resolved = folder.resolve()
    existing = next(path for path in (resolved, *resolved.parents) if path.exists())
    system = os.statvfs(existing)
    quota = _lustre_project_room(existing)
    return Space(
        min(system.f_bavail * system.f_frsize, quota.bytes),
        min(system.f_favail if system.f_files else math.inf, quota.files),
        max(
            _used_share(system.f_blocks - system.f_bfree, system.f_bavail),
            quota.used_share_of_bytes,
        ),
        max(
            _used_share(system.f_files - system.f_ffree, system.f_favail), quota.used_share_of_files
        ),
    )


def _used_share(used: float, free: float) -> float:
    return used / (used + free) if used > 0 else 0.0


def file_sizes(folder: Path) -> Iterator[int]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # A running job renames files all the time.
                yield Path(parent, name).stat().st_size


def _lfs(*arguments: str) -> str:
    if not shutil.which("lfs"):
        return ""
    try:
        run = subprocess.run(["lfs", *arguments], capture_output=True, timeout=10, check=False)
    except subprocess.TimeoutExpired:
        return ""
    return run.stdout.decode(errors="replace") if run.returncode == 0 else ""


def _lustre_project_room(folder: Path) -> Space:
    project = re.match(r"\s*([1-9]\d*)\s", _lfs("project", "-d", str(folder)))
    answer = _lfs("quota", "-q", "-p", project[1], str(folder)) if project else ""
    # After the path: used, soft limit, hard limit and grace; first in KiB, then in files.
    usage = r"(\d+)\*?\s+(\d+)\s+(\d+)\s+\S+"
    match = re.search(rf"\s{usage}\s+{usage}\s*$", answer)
    if not match:
        return Space(math.inf, math.inf)
    numbers = list(map(int, match.groups()))
    kib, files = (
        max(0, (soft or hard or math.inf) - used) for used, soft, hard in (numbers[:3], numbers[3:])
    )
    return Space(1024 * kib, files, _used_share(numbers[0], kib), _used_share(numbers[3], files))
