"""`manyt5 pilot` runs one short job that measures a model's step, and shows what it found."""

import subprocess
import time

from manyt5.files.errors import UserError
from manyt5.files.progress import say
from manyt5.reporting.plan_warnings import limit_problems
from manyt5.reporting.tables import terminal_table
from manyt5.results.failures import read_failure
from manyt5.results.pilots import Pilot
from manyt5.stages.graph import Graph
from manyt5.stages.pilot import PilotStage
from manyt5.workflow import preflight
from manyt5.workflow.contracts import contract_for
from manyt5.workflow.jobs import Job
from manyt5.workflow.known_jobs import check_model_name
from manyt5.workflow.shell import shown_and_logged
from manyt5.workflow.snapshot import Snapshot
from snakemake_executor_plugin_submitit.contract import Request
from snakemake_executor_plugin_submitit.scheduler import Scheduler
from snakemake_executor_plugin_submitit.submission import drop_inherited_slurm_variables
from snakemake_executor_plugin_submitit.tracking import TrackedJob

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.5, 30.0


def run_pilot(graph: Graph, model: str | None) -> None:
    site, models = graph.campaign.config.site, graph.campaign.models
    model = model or next(iter(models), "")
    check_model_name(model, models, "model")
    stage = PilotStage(graph, model)
    spec = stage.spec
    if problems := [*preflight.site_problems(site), *limit_problems([stage])]:
        raise UserError(*problems)
    job = Job(stage, Snapshot(spec.results))
    job.prepare()
    if site.scheduler == "local":
        subprocess.call(["bash", "-c", shown_and_logged(job.shell_line(1), [job.log])])
        failure = read_failure(spec.folder)
    else:
        failure = _run_in_slurm(job)
    if not (found := stage.manifest):
        raise UserError(
            f"the pilot of {model} failed: {failure or 'it was ended'}\n  log: {job.log}"
        )
    print(_findings_text(found))
    print(f"Recorded in {spec.folder}, for every model of this shape that has not started.")


def _run_in_slurm(job: Job) -> str | None:
    """Waits for the job to end, and gives the cause if it has failed."""
    asked, site = job.resources, job.stage.site
    request = Request(
        shell_line=job.shell_line(asked.cpus_per_task),
        partition=asked.slurm_partition or None,
        account=site.account,
        nodes=asked.nodes,
        tasks_per_node=asked.tasks_per_node,
        cores_per_task=asked.cpus_per_task,
        gpus_per_node=asked.gpus_per_node,
        mem_mb=asked.mem_mb,
        runtime=asked.runtime,
    )
    drop_inherited_slurm_variables()
    contract = contract_for(job.stage, asked)
    tracked = TrackedJob(f"pilot-{job.spec.label}", request, contract, say)
    say("Waiting for the pilot. After Ctrl-C it goes on, and still records what it finds.")
    scheduler, started_at = Scheduler(may_go_on=lambda: True), time.monotonic()
    while not tracked.has_ended:
        scheduler.advance([tracked])
        time.sleep(min(_MIN_POLL_SECONDS + (time.monotonic() - started_at) / 20, _MAX_POLL_SECONDS))
    return tracked.failure


def _findings_text(found: Pilot) -> str:
    devices, bandwidth = found.devices, found.all_reduce_gb_per_second
    rows = [
        [
            trial.layout.choices_text,
            f"{trial.tokens_per_second_per_device:,.0f}",
            f"{trial.peak_memory_gib:.1f}",
        ]
        for trial in found.trials
    ]
    kinds, hosts = sorted({each.name for each in devices}), sorted({each.host for each in devices})
    lines = [
        "Software: " + ", ".join(f"{name} {number}" for name, number in found.software.items()),
        f"Devices: {len(devices)} x {', '.join(kinds)}, on {', '.join(hosts)}",
        f"All-reduce: {f'{bandwidth:.2f} GB/s' if bandwidth else 'not needed on one device'}",
        terminal_table(["trial", "tokens/s per device", "peak GiB"], rows),
        *(f"warning: {warning}" for warning in found.warnings),
        f"Fastest: {found.layout.choices_text}",
    ]
    return "\n".join(lines)
