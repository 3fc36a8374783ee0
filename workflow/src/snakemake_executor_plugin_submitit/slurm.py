"""Questions to Slurm, in options that versions 22.05 to 24.05 all accept."""

import getpass
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

UNFINISHED_STATES = frozenset(
    {"PENDING", "RUNNING", "REQUEUED", "RESIZING", "SUSPENDED", "COMPLETING", "CONFIGURING"}
)
_TIMEOUT_SECONDS = 60.0


class NoAnswerError(Exception):
    """Slurm is down, slow or absent, so nothing is known about any job."""


@dataclass(frozen=True)
class QueuedJob:
    id: str
    state: str
    account: str
    reason: str
    name: str


@dataclass(frozen=True)
class Allocation:
    """One stay of a job on its nodes. A requeued job has several."""

    id: str
    state: str
    seconds: int
    nodes: int
    cores: int


def ask(*command: str, timeout_seconds: float = _TIMEOUT_SECONDS) -> str:
    # A user's SQUEUE_PARTITION, for one, would hide jobs from us.
    filters = ("SQUEUE_", "SACCT_", "SCANCEL_")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(filters)}
    try:
        answer = subprocess.run(
            command, env=environment, capture_output=True, timeout=timeout_seconds, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoAnswerError(f"{command[0]}: {error}") from None
    if answer.returncode:
        raise NoAnswerError(answer.stderr.decode(errors="replace").strip() or command[0])
    return answer.stdout.decode(errors="replace")


def queued_jobs(timeout_seconds: float = _TIMEOUT_SECONDS) -> list[QueuedJob]:
    """All of this user's jobs."""
    query = ("squeue", "--me", "--all", "--noheader", "--format=%i|%T|%a|%r|%j")
    rows = (line.split("|", 4) for line in ask(*query, timeout_seconds=timeout_seconds).split("\n"))
    return [QueuedJob(*row) for row in rows if len(row) == 5]


def allocations(ids: Iterable[str], timeout_seconds: float = _TIMEOUT_SECONDS) -> list[Allocation]:
    """Oldest first. Accounting lags by seconds, and may have forgotten a job."""
    if not (listed := ",".join(ids)):
        return []
    columns = "--format=JobIDRaw,State,ElapsedRaw,NNodes,AllocCPUS"
    query = ("sacct", "--allocations", "--duplicates", "--noheader", "--parsable2", "--noconvert")
    answer = ask(*query, columns, f"--jobs={listed}", timeout_seconds=timeout_seconds)
    rows = (line.split("|") for line in answer.splitlines())
    return [
        # A state can be "CANCELLED by 1234".
        Allocation(row[0], row[1].split(" ")[0], *map(int, row[2:]))
        for row in rows
        if len(row) == 5 and all(map(str.isdigit, row[2:]))
    ]


def own_accounts() -> set[str]:
    query = ("show", "associations", f"user={getpass.getuser()}", "format=account")
    return set(ask("sacctmgr", "--noheader", "--parsable2", *query).lower().split())
