"""The Snakefile's view of a campaign."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from snakemake.logging import logger

from manyt5.campaign.campaign import load_campaign
from manyt5.campaign.errors import UserError
from manyt5.campaign.failures import read_failure
from manyt5.campaign.profiles import remember_profile
from manyt5.campaign.specs import Spec
from manyt5.campaign.stages import Graph, Stage
from manyt5.campaign.table import TABLE_FILE
from manyt5.campaign.yaml_files import Source
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.resources import Resources
from manyt5.workflow.contracts import contract_for
from manyt5.workflow.controller_lock import ControllerLock
from manyt5.workflow.invocation import read_invocation
from manyt5.workflow.jobs import Job
from manyt5.workflow.preflight import problems_before_running
from manyt5.workflow.shell import shown_and_logged
from manyt5.workflow.snapshot import Snapshot
from manyt5.workflow.targets import stages_behind
from snakemake_executor_plugin_submitit import Contract


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        sys.exit(f"manyt5: {error}")


def _pending_outputs(stages: Iterable[Stage[Spec]]) -> list[str]:
    return [str(stage.output) for stage in stages if stage.is_pending]


def _target_inputs(stages: Iterable[Stage[Spec]]) -> list[str]:
    """Never empty: Snakemake would run a rule with no input every time."""
    return _pending_outputs(stages) or [str(TABLE_FILE)]


class Controller:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        given = workflow.config_settings
        overrides: list[Path | Source] = [
            *map(Path, given.configfiles),
            Source("--config", given.config),
        ]
        with _without_traceback():
            self._invocation = read_invocation()
            self._campaign = load_campaign(self._invocation.profile, overrides)
            self._graph = Graph(self._campaign)
            self._graph.refuse_changes_under_trainings()
            self._forecast = Forecast(self._graph)
        for warning in self._campaign.warnings:
            logger.warning(f"manyt5: warning: {warning}")
        self._site = self._campaign.config.site
        self.results = self._campaign.results.root
        self.latest_log = self._campaign.results.latest_log
        snapshot = Snapshot(self._campaign.results)
        self._stages: dict[tuple[str, str], Stage[Spec]] = {
            (stage.spec.rule, stage.spec.label): stage for stage in self._graph.stages
        }
        self._jobs = {key: Job(s.spec, self._forecast, snapshot) for key, s in self._stages.items()}
        self._scheduled: list[Stage[Spec]] = []
        self._lock: ControllerLock | None = None

    @property
    def language_pattern(self) -> str:
        return "|".join(map(re.escape, self._graph.shards)) or "(?!)"

    @property
    def model_pattern(self) -> str:
        return "|".join(map(re.escape, self._graph.models)) or "(?!)"

    def pending_token_stores(self) -> list[str]:
        return _target_inputs(self._graph.needed_token_stores)

    def pending_exports(self) -> list[str]:
        return _target_inputs(self._graph.exports)

    def path_targets(self) -> dict[str, list[str]]:
        """Result paths that were asked for, with the outputs that each still waits for."""
        with _without_traceback():
            behind = {t: stages_behind(t, self._graph) for t in self._invocation.targets}
            return {
                target: _target_inputs(stages)
                for target, stages in behind.items()
                if stages is not None and not self._workflow.is_rule(target)
            }

    def upstream(self, rule: str) -> Callable[[Any], list[str]]:
        def inputs(wildcards: Any) -> list[str]:
            stage = self._stages[self._key(rule, wildcards)]
            if stage.is_pending and stage.output.exists():
                # Snakemake would take the outdated manifest for finished work.
                self._workflow.dag.forcefiles.add(str(stage.output))
            return _pending_outputs(stage.pending_upstream)

        return inputs

    def threads(self, rule: str) -> Callable[[Any], int]:
        """Snakemake caps threads at its own cores, which says nothing about a Slurm node."""
        is_local = self._site.scheduler == "local"
        return lambda wildcards: (
            self._job(rule, wildcards).resources.cpus_per_task if is_local else 1
        )

    def resources(self, rule: str) -> dict[str, Any]:
        def getter(name: str) -> Callable[[Any], Any]:
            return lambda wildcards: getattr(self._job(rule, wildcards).resources, name)

        if self._site.scheduler == "local":
            return {"local_gpu_sets": getter("local_gpu_sets")}
        names = {field.name for field in fields(Resources)} - {"local_gpu_sets"}
        return {name: getter(name) for name in sorted(names)} | {
            "slurm_account": self._site.account or ""
        }

    def command(self, rule: str) -> Callable[[Any, int, Any], str]:
        def shell_line(wildcards: Any, threads: int, resources: Any) -> str:
            job = self._job(rule, wildcards)
            if self._site.scheduler != "local":
                return job.shell_line(resources.cpus_per_task)
            latest = self.latest_log(rule, job.spec.label)
            return shown_and_logged(job.shell_line(threads), [job.log, latest])

        return shell_line

    def contract(self, rule: str) -> Callable[[Any], Contract]:
        def build(wildcards: Any) -> Contract:
            job = self._job(rule, wildcards)
            return contract_for(job.spec, self._site, job.resources)

        return build

    def start(self) -> None:
        """Runs when the DAG is built and before any job, and never in a dry run."""
        keys = (self._key(job.name, job.wildcards) for job in self._workflow.dag.needrun_jobs())
        self._scheduled = [self._stages[key] for key in sorted(keys) if key in self._stages]
        with _without_traceback():
            if (
                self._workflow.local_exec != (self._site.scheduler == "local")
                and not self._workflow.touch
            ):
                raise UserError(
                    f"{self._campaign.profile}/site.yaml has `scheduler: {self._site.scheduler}`, "
                    "which does not go with this executor; use the profile's own"
                )
            unfinished = [stage.spec for stage in self._scheduled if not stage.manifest]
            if unfinished and (problems := problems_before_running(unfinished, self._forecast)):
                raise UserError(*problems)
            self._lock = ControllerLock(self._campaign.results)
        remember_profile(self._campaign.profile)
        for stage in self._scheduled:
            self._jobs[stage.spec.rule, stage.spec.label].prepare()

    def end(self) -> None:
        """Sums up what failed."""
        for spec in (stage.spec for stage in self._scheduled):
            if (failure := read_failure(spec.folder)) and not spec.finished_manifest():
                log = self._jobs[spec.rule, spec.label].log
                logger.error(f"manyt5: {spec.rule} {spec.label} failed: {failure}\n  log: {log}")
        if self._lock:
            self._lock.release()

    @staticmethod
    def _key(rule: str, wildcards: Any) -> tuple[str, str]:
        return rule, ".".join(filter(None, (wildcards.get("model"), wildcards.get("language"))))

    def _job(self, rule: str, wildcards: Any) -> Job:
        return self._jobs[self._key(rule, wildcards)]
