"""On one machine, milestones are exported and scored beside the training, by this thread.

Snakemake starts their jobs only once the training has ended, and they then find their work done.
"""

import subprocess
import threading
from collections.abc import Callable, Sequence

from manyt5.stages.stage import AnyStage
from manyt5.workflow.jobs import Job
from manyt5.workflow.shell import shown_and_logged

_POLL_SECONDS = 1.0


class EarlyJobs(threading.Thread):
    def __init__(self, scheduled_jobs: Callable[[], Sequence[Job]]) -> None:
        super().__init__(daemon=True)
        self._scheduled_jobs = scheduled_jobs
        self._ends = threading.Event()

    def run(self) -> None:
        tried: set[str] = set()
        while not self._ends.wait(_POLL_SECONDS):
            jobs = self._scheduled_jobs()
            for job in (job for job in jobs if job.stage.runs_during):
                if job.spec.title not in tried and not self._ends.is_set() and job.stage.is_ready():
                    tried.add(job.spec.title)
                    self._run_with_followers(job, jobs)

    def end(self) -> None:
        self._ends.set()
        self.join()

    def _run_with_followers(self, job: Job, jobs: Sequence[Job]) -> None:
        """Runs jobs on one core. One that fails is tried again, and named, by Snakemake."""
        if subprocess.call(["bash", "-c", "set -o pipefail; " + _line(job)]) == 0:
            for follower in (each for each in jobs if _follows(each.stage, job.stage)):
                self._run_with_followers(follower, jobs)


def _line(job: Job) -> str:
    return shown_and_logged(job.shell_line(cores=1), [job.log])


def _follows(stage: AnyStage, earlier: AnyStage) -> bool:
    return any(each.spec.title == earlier.spec.title for each in stage.upstream)
