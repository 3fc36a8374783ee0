"""What is known about the jobs themselves, beyond what they have written."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class JobActivity:
    slurm_job: str | None = None
    # Slurm's state, RUNNING for a process on this machine, or UNKNOWN if Slurm does not answer.
    state: str | None = None
    # Who holds the job in the queue, and how it goes on, if it is held.
    hold: str | None = None
    is_active: bool = False
    # Slurm's accounting over all attempts, requeued ones included; None if it has no record.
    node_hours: float | None = None
    core_hours: float | None = None
    allocations: int = 0
    # As forecast when the job was first prepared, before it could measure anything itself.
    planned_device_hours: float | None = None


@dataclass(frozen=True)
class Activity:
    jobs: Mapping[tuple[str, str], JobActivity] = field(default_factory=dict)
    # Why Slurm's view is missing, if it is.
    slurm_error: str | None = None

    def of(self, rule: str, label: str) -> JobActivity:
        return self.jobs.get((rule, label), JobActivity())
