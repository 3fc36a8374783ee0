"""One run of the campaign: the checks before its first job, and the summary after its last."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from manyt5.campaign.campaign import load_campaign
from manyt5.campaign.errors import UserError
from manyt5.campaign.failures import read_failure
from manyt5.campaign.profiles import remember_profile
from manyt5.campaign.specs import TrainingSpec
from manyt5.campaign.stages import Graph
from manyt5.campaign.yaml_files import Source
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.plan import pending_cost
from manyt5.reporting.plan_warnings import memory_warning
from manyt5.workflow.controller_lock import ControllerLock
from manyt5.workflow.jobs import Job
from manyt5.workflow.known_jobs import cancel_outdated, known_jobs, move_to_set_up
from manyt5.workflow.preflight import problems_before_running
from manyt5.workflow.report_job import ReportJob
from manyt5.workflow.rules import Rules
from manyt5.workflow.snakemake_internals import SnakemakeRun, logger
from manyt5.workflow.targets import Targets


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        sys.exit(f"manyt5: {error}")


class Controller:
    def __init__(self, workflow: Any) -> None:
        run = self._run = SnakemakeRun(workflow)
        config_files, command_line = run.config_files, Source("--config", run.config_values)
        with _without_traceback():
            self._campaign = load_campaign(run.profile, [*config_files, command_line])
            graph = Graph(self._campaign)
            graph.refuse_changes_under_trainings()
            self._forecast = Forecast(graph)
            self.targets = Targets(graph, run.targets)
        for warning in self._campaign.warnings:
            logger.warning(f"manyt5: warning: {warning}")
        self.results = self._campaign.results
        self.rules = Rules(run, self._forecast)
        self.report = ReportJob(run, graph, config_files, command_line)
        self._jobs: list[Job] = []
        self._lock: ControllerLock | None = None

    def start(self) -> None:
        """Runs when the DAG is built and before any job, and never in a dry run."""
        stages = self.rules.scheduled_stages()
        unfinished = [stage.spec for stage in stages if not stage.manifest]
        with _without_traceback():
            self._refuse_another_executor()
            if unfinished:
                # Printed, and not logged, so that --quiet does not hide it.
                print(f"manyt5: {pending_cost(unfinished, self._forecast)}", file=sys.stderr)
                if problems := problems_before_running(unfinished, self._forecast):
                    raise UserError(*problems)
            self._lock = ControllerLock(self.results)
        for spec in (spec for spec in unfinished if isinstance(spec, TrainingSpec)):
            if warning := memory_warning(self._forecast.training(spec), self._forecast):
                logger.warning(f"manyt5: warning: {warning}")
        earlier_jobs = known_jobs(self.results)
        cancel_outdated(earlier_jobs, [stage.spec for stage in self._forecast.graph.stages])
        for moved in move_to_set_up(earlier_jobs, self._forecast.site):
            logger.info(f"{moved.title}: its job has the site's new set-up from its next start")
        remember_profile(self._campaign.profile)
        self.report.prepare()
        self._jobs = [self.rules.job_of(stage) for stage in stages]
        for job in self._jobs:
            job.prepare()

    def end(self, has_failed: bool = False) -> None:
        if has_failed:
            # The report's rule waits for every model, but a failure is when it is needed most.
            subprocess.run(self.report.arguments, stdout=subprocess.DEVNULL, check=False)
        for job in self._jobs:
            spec = job.spec
            if (failure := read_failure(spec.folder)) and not spec.finished_manifest():
                logger.error(
                    f"manyt5: {spec.rule} {spec.label} failed: {failure}\n  log: {job.log}"
                )
        if self._lock:
            self._lock.release()

    def _refuse_another_executor(self) -> None:
        scheduler = self._forecast.site.scheduler
        if self._run.is_local != (scheduler == "local") and not self._run.only_touches:
            raise UserError(
                f"{self._campaign.profile}/site.yaml has `scheduler: {scheduler}`, which does not "
                "go with this executor; use the profile's own"
            )
