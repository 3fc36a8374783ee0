"""The functions of wildcards that the stages' rules are made of."""

import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from manyt5.campaign.pending import Stage
from manyt5.campaign.specs import Spec
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.resources import Resources
from manyt5.workflow.contracts import contract_for
from manyt5.workflow.jobs import Job
from manyt5.workflow.shell import shown_and_logged
from manyt5.workflow.snakemake_internals import SnakemakeRun
from manyt5.workflow.snapshot import Snapshot
from manyt5.workflow.targets import pending_outputs
from snakemake_executor_plugin_submitit import Contract


def _key(rule: str, wildcards: Any) -> tuple[str, str]:
    return rule, ".".join(filter(None, (wildcards.get("model"), wildcards.get("language"))))


class Rules:
    def __init__(self, run: SnakemakeRun, forecast: Forecast) -> None:
        self._run, self._site, graph = run, forecast.site, forecast.graph
        self._is_local = forecast.site.scheduler == "local"
        snapshot = Snapshot(forecast.campaign.results)
        self._stages: dict[tuple[str, str], Stage[Spec]] = {
            (stage.spec.rule, stage.spec.label): stage for stage in graph.stages
        }
        self._jobs = {stage: Job(stage.spec, forecast, snapshot) for stage in graph.stages}

    def pattern(self, wildcard: str, rule: str | None = None) -> str:
        """The values that a wildcard has, in one rule or in all."""
        specs = (stage.spec for stage in self._jobs if rule in (None, stage.spec.rule))
        values = {spec.wildcards[wildcard] for spec in specs if wildcard in spec.wildcards}
        return "|".join(map(re.escape, sorted(values))) or "(?!)"

    def job_of(self, stage: Stage[Spec]) -> Job:
        return self._jobs[stage]

    def scheduled_stages(self) -> list[Stage[Spec]]:
        keys = sorted(_key(rule, wildcards) for rule, wildcards in self._run.scheduled_jobs())
        return [self._stages[key] for key in keys if key in self._stages]

    def upstream(self, rule: str) -> Callable[[Any], list[str]]:
        def inputs(wildcards: Any) -> list[str]:
            stage = self._stages[_key(rule, wildcards)]
            if stage.is_pending and stage.output.exists():
                # Snakemake would take the outdated manifest for finished work.
                self._run.force(stage.output)
            return pending_outputs(stage.pending_upstream)

        return inputs

    def threads(self, rule: str) -> Callable[[Any], int] | int:
        """Snakemake caps threads at its own cores, which says nothing about a Slurm node."""
        return self._resource(rule, "cpus_per_task") if self._is_local else 1

    def resources(self, rule: str) -> dict[str, Any]:
        if self._is_local:
            return {"local_gpu_sets": self._resource(rule, "local_gpu_sets")}
        names = [field.name for field in fields(Resources) if field.name != "local_gpu_sets"]
        account = {"slurm_account": self._site.account or ""}
        return {name: self._resource(rule, name) for name in names} | account

    def command(self, rule: str) -> Callable[[Any, int, Any], str]:
        def shell_line(wildcards: Any, threads: int, resources: Any) -> str:
            job = self._job(rule, wildcards)
            if not self._is_local and rule != "fetch":
                return job.shell_line(resources.cpus_per_task)
            latest = job.spec.results.latest_log(rule, job.spec.label)
            return shown_and_logged(job.shell_line(threads), [job.log, latest])

        return shell_line

    def contract(self, rule: str) -> Callable[[Any], Contract]:
        def build(wildcards: Any) -> Contract:
            job = self._job(rule, wildcards)
            return contract_for(job.spec, self._site, job.resources)

        return build

    def _resource(self, rule: str, name: str) -> Callable[[Any], Any]:
        return lambda wildcards: getattr(self._job(rule, wildcards).resources, name)

    def _job(self, rule: str, wildcards: Any) -> Job:
        return self._jobs[self._stages[_key(rule, wildcards)]]
