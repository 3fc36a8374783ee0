"""`manyt5 pilot`: one short job that measures a model's step, and what it found."""

import subprocess
import time
from dataclasses import replace
from typing import Any

from manyt5.campaign.errors import UserError
from manyt5.campaign.failures import read_failure
from manyt5.campaign.hardware import GIB
from manyt5.campaign.layouts import resolve_layout
from manyt5.campaign.progress import say
from manyt5.campaign.specs import PilotSpec
from manyt5.campaign.stage_parts import rank_job_fields
from manyt5.recipe.layout import Layout
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.resources import PILOT_MINUTES, limit_problems
from manyt5.reporting.tables import terminal_table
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

# Enough to cross the network. A model whose state needs more gets more.
_USUAL_NODES = 2
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.5, 30.0


def run_pilot(forecast: Forecast, model: str | None) -> None:
    site, models = forecast.site, forecast.graph.models
    model = model or next(iter(models), "")
    check_model_name(model, models, "model")
    spec = _pilot_spec(forecast, model)
    if problems := [*preflight.site_problems(site), *limit_problems([spec], forecast)]:
        raise UserError(*problems)
    job = Job(spec, forecast, Snapshot(spec.results))
    job.prepare()
    if site.scheduler == "local":
        subprocess.call(["bash", "-c", shown_and_logged(job.shell_line(1), [job.log])])
        failure = read_failure(spec.folder)
    else:
        failure = _run_in_slurm(job, forecast)
    if not (found := spec.finished_manifest()):
        raise UserError(
            f"the pilot of {model} failed: {failure or 'it was ended'}\n  log: {job.log}"
        )
    print(_findings_text(found))
    print(f"Recorded in {spec.folder}, for every model of this shape that has not started.")


def _pilot_spec(forecast: Forecast, name: str) -> PilotSpec:
    training, hardware = forecast.graph.models[name].train.spec, forecast.campaign.hardware
    work = forecast.models[name].work
    layout = resolve_layout(training.settings, hardware, work)
    smallest = replace(layout, sequences_per_device=1)
    devices = min(layout.devices, _USUAL_NODES * hardware.devices_per_node)
    while devices < layout.devices and not replace(smallest, devices=devices).fits(
        work, hardware.device_memory_gib * GIB
    ):
        devices = min(layout.devices, 2 * devices)
    fields = rank_job_fields(forecast.campaign)
    fields.update(site_proof=None, retries_without_progress=0)
    return PilotSpec(
        **fields,
        # Asking for a pilot means measuring again.
        identity={"model": name, "asked_at": time.time()},
        model=name,
        settings=training.settings,
        deepspeed_extras=training.deepspeed_extras,
        layout=replace(layout, devices=devices),
        pilot_folder=training.pilot_folder,
        seconds_allowed=60 * PILOT_MINUTES / 2,
    )


def _run_in_slurm(job: Job, forecast: Forecast) -> str | None:
    """Gives the cause of a failure."""
    asked, site = job.resources, forecast.site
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
    contract = contract_for(job.spec, site, asked)
    tracked = TrackedJob(f"pilot-{job.spec.label}", request, contract, say)
    say("Waiting for the pilot. After Ctrl-C it goes on, and still records what it finds.")
    scheduler, started_at = Scheduler(may_go_on=lambda: True), time.monotonic()
    while not tracked.has_ended:
        scheduler.advance([tracked])
        time.sleep(min(_MIN_POLL_SECONDS + (time.monotonic() - started_at) / 20, _MAX_POLL_SECONDS))
    return tracked.failure


def _findings_text(found: dict[str, Any]) -> str:
    devices, bandwidth = found["devices"], found["all_reduce_gb_per_second"]
    rows = [
        [
            Layout(**trial["layout"]).choices_text,
            f"{trial['tokens_per_second_per_device']:,.0f}",
            f"{trial['peak_memory_gib']:.1f}",
        ]
        for trial in found["trials"]
    ]
    kinds, hosts = ({device[key] for device in devices} for key in ("name", "host"))
    lines = [
        "Software: " + ", ".join(f"{name} {number}" for name, number in found["software"].items()),
        f"Devices: {len(devices)} x {', '.join(sorted(kinds))}, on {', '.join(sorted(hosts))}",
        f"All-reduce: {f'{bandwidth:.2f} GB/s' if bandwidth else 'not needed on one device'}",
        terminal_table(["trial", "tokens/s per device", "peak GiB"], rows),
        *(f"warning: {warning}" for warning in found["warnings"]),
        f"Fastest: {Layout(**found['layout']).choices_text}",
    ]
    return "\n".join(lines)
