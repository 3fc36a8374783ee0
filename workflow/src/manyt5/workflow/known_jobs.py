"""The jobs that earlier runs have prepared, found on disk, whatever the table says by now."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from manyt5.campaign.errors import UserError, suggestion
from manyt5.campaign.files import try_lock
from manyt5.campaign.paths import LOCK, Results
from manyt5.campaign.specs import Spec, read_spec
from snakemake_executor_plugin_submitit import slurm
from snakemake_executor_plugin_submitit.ledger import Ledger


@dataclass(frozen=True)
class KnownJob:
    spec: Spec
    ledger: Ledger

    @property
    def title(self) -> str:
        return f"{self.spec.rule} {self.spec.label}"

    @property
    def model(self) -> str | None:
        return self.spec.wildcards.get("model")

    @property
    def slurm_ids(self) -> list[str]:
        return list(filter(None, map(self.ledger.id_of, self.ledger.submissions)))

    @property
    def holds_its_folder(self) -> bool:
        """Whether a job's process is at work there now."""
        try:
            with (self.spec.folder / LOCK).open("r+") as file:
                return not try_lock(file)
        except (FileNotFoundError, PermissionError):
            return False


def known_jobs(results: Results) -> list[KnownJob]:
    jobs = []
    for folder in sorted((results.control / "jobs").glob("*/*")):
        if spec_file := max(folder.glob("spec-*.json"), key=os.path.getmtime, default=None):
            spec = read_spec(spec_file).model_copy(update={"results_root": results.root})
            jobs.append(KnownJob(spec, Ledger.open(folder, f"{spec.rule}-{spec.label}")))
    return jobs


def in_slurm(jobs: Iterable[KnownJob]) -> dict[str, slurm.QueuedJob]:
    """By the job's title. Slurm is asked only if one of the jobs may be there."""
    submitted = [job for job in jobs if job.ledger.open_submission]
    queue = {queued.name: queued for queued in slurm.queued_jobs()} if submitted else {}
    return {
        job.title: queue[job.ledger.job_name] for job in submitted if job.ledger.job_name in queue
    }


def check_model_name(name: str, known: Iterable[str], what: str) -> None:
    names = sorted(set(known))
    if name not in names:
        raise UserError(f"there is no {what} named {name!r}; {suggestion(name, names)}")


def cancel_outdated(results: Results, specs: Iterable[Spec]) -> None:
    """Waiting jobs whose settings have changed, before they can start on the old ones."""
    wanted = {(spec.rule, spec.label): spec.fingerprint for spec in specs}
    outdated = [
        job
        for job in known_jobs(results)
        if (submission := job.ledger.open_submission)
        if wanted.get((job.spec.rule, job.spec.label), submission.identity) != submission.identity
    ]
    with suppress(slurm.NoAnswerError):  # The executor looks again.
        for queued in in_slurm(outdated).values():
            slurm.ask("scancel", "--state=PENDING", queued.id)
