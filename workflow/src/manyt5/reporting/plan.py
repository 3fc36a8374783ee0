"""The plan: what each model will read, need and cost, and on what basis that is said."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from manyt5.campaign.hardware import GIB
from manyt5.campaign.specs import Spec, TrainingSpec
from manyt5.reporting.figures import Basis, Figure, weakest
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.model_forecast import ModelForecast
from manyt5.reporting.plan_warnings import campaign_warnings, model_warnings
from manyt5.reporting.resources import time_limit_segments
from manyt5.reporting.run_forecast import FinetuneForecast, RunForecast
from manyt5.reporting.speed import assumption_text
from manyt5.reporting.units import amount_text, bytes_text

SUMMED = (
    *("parameters", "steps", "input_tokens", "segments", "device_hours", "billed_gpu_hours"),
    *("billed_gpu_hours_left", "core_hours", "disk_bytes", "files"),
)


@dataclass(frozen=True)
class PendingCost:
    jobs: int
    trainings: int
    device_hours: float
    billed_gpu_hours: float
    core_hours: float
    disk_bytes: float
    basis: Basis

    def __str__(self) -> str:
        speed = f" (speed: {self.basis})" if self.trainings else ""
        return (
            f"forecast for {self.jobs:,} pending jobs, {self.trainings:,} of them trainings: "
            f"{amount_text(self.device_hours)} device-hours, billed as "
            f"{amount_text(self.billed_gpu_hours)} GPU-hours{speed}; "
            f"{amount_text(self.core_hours)} core-hours; {bytes_text(self.disk_bytes)} on disk"
        )


def pending_cost(specs: Sequence[Spec], forecast: Forecast) -> PendingCost:
    models = [forecast.training(spec) for spec in specs if isinstance(spec, TrainingSpec)]
    device_hours = sum(model.device_hours * model.share_left for model in models)
    return PendingCost(
        jobs=len(specs),
        trainings=len(models),
        device_hours=device_hours,
        billed_gpu_hours=device_hours * forecast.billed_per_device_hour,
        core_hours=_core_hours(specs, forecast),
        disk_bytes=sum(forecast.demand(spec).disk_bytes for spec in specs),
        basis=weakest(*(model.speed.basis for model in models)),
    )


def make_plan(forecast: Forecast) -> dict[str, Any]:
    """What `manyt5 plan --json` prints."""
    models = []
    # Shards count once, towards the first model that reads them.
    uncounted = dict(forecast.graph.shards)
    for name, model in forecast.runs.items():
        languages = model.run.shares if name in forecast.models else []
        shards = [uncounted.pop(code) for code in languages if code in uncounted]
        stages = [
            *shards,
            *forecast.graph.trained[name].all,
            forecast.graph.later.evaluations[name],
        ]
        specs = [stage.spec for stage in stages]
        models.append(_model_entry(model, specs, forecast))
    total: dict[str, Any] = {key: sum(model[key] for model in models) for key in SUMMED}
    total["basis"] = {key: weakest(*(model["basis"][key] for model in models)) for key in SUMMED}
    assumes_speed = any(model.speed.basis == "assumed" for model in forecast.runs.values())
    ner_hours = sum(each.device_hours for each in forecast.ner.values())
    left = pending_cost(forecast.graph.unfinished, forecast).billed_gpu_hours
    return {
        "site": forecast.campaign.site_name,
        "models": models,
        "total": total,
        "ner": {
            "finetunes": len(forecast.ner),
            "billed_gpu_hours": ner_hours * forecast.billed_per_device_hour,
        },
        "assumptions": [assumption_text(forecast.campaign.hardware)] if assumes_speed else [],
        "warnings": list(campaign_warnings(forecast, left)),
    }


def _model_entry(model: RunForecast, specs: Sequence[Spec], forecast: Forecast) -> dict[str, Any]:
    run, layout, site = model.run, model.layout, forecast.site
    time = weakest(model.tokens_basis, model.speed.basis)
    billed = model.device_hours * forecast.billed_per_device_hour
    demands = [forecast.demand(spec) for spec in specs]
    micro_batch = "given" if model.settings.sequences_per_device else model.layout_basis
    figures = {
        "parameters": Figure(model.parameters, model.parameters_basis),
        "sequences_per_step": Figure(run.sequences_per_step, "given"),
        "tokens_per_step": Figure(run.sequences_per_step * model.settings.input_length, "given"),
        "nodes": Figure(model.nodes, "given"),
        "devices": Figure(layout.devices, "given"),
        "sequences_per_device": Figure(layout.sequences_per_device, micro_batch),
        "accumulation_steps": Figure(layout.accumulation_steps, micro_batch),
        "steps": Figure(run.steps, model.steps_basis),
        "input_tokens": Figure(model.input_tokens, model.tokens_basis),
        "memory_gib_per_device": Figure(layout.memory_bytes(model.work) / GIB, "assumed"),
        "tokens_per_second_per_device": model.speed,
        "wall_hours": Figure(model.wall_hours, time),
        "segments": Figure(time_limit_segments(model, site), time),
        "device_hours": Figure(model.device_hours, time),
        "billed_gpu_hours": Figure(billed, time),
        "billed_gpu_hours_left": Figure(billed * model.share_left, time),
        "core_hours": Figure(_core_hours(specs, forecast), "assumed"),
        "disk_bytes": Figure(round(sum(demand.disk_bytes for demand in demands)), "assumed"),
        "files": Figure(sum(demand.files for demand in demands), "assumed"),
    }
    return {
        "name": model.name,
        "title": forecast.campaign.title(model.name),
        **{key: figure.value for key, figure in figures.items()},
        "precision": run.precision,
        "zero_stage": layout.zero_stage,
        "offload": layout.offload,
        "activation_checkpointing": layout.activation_checkpointing,
        "tensor_parallel": layout.tensor_parallel,
        "compile": layout.compile,
        "attention": layout.attention,
        **_data_entries(model),
        "basis": {key: figure.basis for key, figure in figures.items()},
        "warnings": list(model_warnings(model, forecast)),
    }


def _data_entries(model: RunForecast) -> dict[str, Any]:
    if isinstance(model, ModelForecast):
        return {"languages": {code: _language_entry(model, code) for code in model.run.shares}}
    assert isinstance(model, FinetuneForecast)
    size = sum(model.examples.values())
    epochs = model.run.steps / math.ceil(size / model.run.sequences_per_step)
    tasks = {
        name: {"examples": count, "share": share, "epochs": epochs * size * share / count}
        for name, count in model.examples.items()
        for share in [model.run.shares[name]]
    }
    return {"languages": {}, "tasks": tasks, "epochs": epochs}


def _language_entry(model: ModelForecast, code: str) -> dict[str, Any]:
    tokens = model.text_tokens[code]
    return {
        "share": model.run.shares[code],
        "epochs": model.epochs(code),
        "text_tokens": round(tokens.value),
        "basis": {
            "share": model.shares_basis,
            "epochs": weakest(model.shares_basis, tokens.basis),
            "text_tokens": tokens.basis,
        },
    }


def _core_hours(specs: Iterable[Spec], forecast: Forecast) -> float:
    """As the site bills them."""
    site, hours = forecast.site, 0.0
    partition = site.partition(site.cpu_partition)
    for demand in map(forecast.demand, specs):
        cores = max(
            demand.cores, math.ceil(demand.memory_gib / (site.billed_gib_per_core or math.inf))
        )
        hours += demand.hours * ((partition.whole_nodes and partition.cores_per_node) or cores)
    return hours
