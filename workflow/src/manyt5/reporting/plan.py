"""The plan says what each model will read, need and cost, and on what basis it says so."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from manyt5.campaign.campaign import Campaign
from manyt5.campaign.hardware import GIB
from manyt5.files.values import AUTO
from manyt5.forecast.billing import billed_core_hours, billed_per_device_hour
from manyt5.forecast.estimates import Basis, Estimate, weakest
from manyt5.forecast.pretraining import ModelForecast
from manyt5.forecast.resources import time_limit_segments
from manyt5.forecast.run import FinetuneForecast, RunForecast
from manyt5.forecast.speed import assumption_text
from manyt5.reporting.plan_warnings import (
    KindAndText,
    campaign_warnings_by_kind,
    model_warnings_by_kind,
)
from manyt5.reporting.units import amount_text, bytes_text
from manyt5.stages.graph import Graph
from manyt5.stages.stage import AnyStage
from manyt5.stages.training_stage import AnyTraining, TrainingStage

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


def pending_cost(stages: Sequence[AnyStage], campaign: Campaign) -> PendingCost:
    site, needs = campaign.config.site, [stage.needs() for stage in stages]
    models = [stage.forecast for stage in stages if isinstance(stage, TrainingStage)]
    device_hours = sum(model.device_hours * model.share_left for model in models)
    return PendingCost(
        jobs=len(stages),
        trainings=len(models),
        device_hours=device_hours,
        billed_gpu_hours=device_hours * billed_per_device_hour(site, campaign.hardware),
        core_hours=billed_core_hours(needs, site),
        disk_bytes=sum(each.disk_bytes for each in needs),
        basis=weakest(*(model.speed.basis for model in models)),
    )


def make_plan(graph: Graph) -> dict[str, Any]:
    """Gives what `manyt5 plan --json` prints."""
    campaign, models, counted = graph.campaign, [], set[AnyStage]()
    trainings = list(map(graph.training_of, campaign.trained_models))
    for name, training in zip(campaign.trained_models, trainings, strict=True):
        # What is shared counts once, towards the first model that reads it.
        own = [s for s in [*graph.shards_of(name), *graph.stages_of(name)] if s not in counted]
        counted.update(own)
        models.append(_model_entry(training, own))
    total: dict[str, Any] = {key: sum(model[key] for model in models) for key in SUMMED}
    total["basis"] = {key: weakest(*(model["basis"][key] for model in models)) for key in SUMMED}
    assumes_speed = any(training.forecast.speed.basis == "assumed" for training in trainings)
    for_scores = [
        each
        for each in graph.trainings
        if not each.makes_a_model and not graph.obstacles.before(each)
    ]
    left = pending_cost(graph.unfinished, campaign).billed_gpu_hours
    return {
        "site": campaign.site_name,
        "models": models,
        "total": total,
        "ner": {
            "finetunes": len(for_scores),
            "billed_gpu_hours": sum((training.billed_gpu_hours for training in for_scores), 0.0),
        },
        "assumptions": [assumption_text(campaign.hardware)] if assumes_speed else [],
        **_warning_entries(campaign_warnings_by_kind(graph, left)),
    }


def _warning_entries(warnings: Iterable[KindAndText]) -> dict[str, list[str]]:
    listed = list(warnings)
    return {"warnings": [text for _, text in listed], "warning_kinds": [kind for kind, _ in listed]}


def _model_entry(training: AnyTraining, stages: Sequence[AnyStage]) -> dict[str, Any]:
    model, site = training.forecast, training.site
    run, layout = model.run, model.layout
    time = weakest(model.tokens_basis, model.speed.basis)
    billed, own_share = training.billed_gpu_hours, training.own_share
    # An `auto` follows from the run's length and speed, until its training has fixed it.
    asked, is_fixed = training.spec.settings, model.name in training.campaign.started

    def basis_of(setting: str, rests_on: Basis) -> Basis:
        return rests_on if getattr(asked, setting) == AUTO and not is_fixed else "given"

    batch, nodes = basis_of("sequences_per_step", model.tokens_basis), basis_of("nodes", time)
    needs = [stage.needs() for stage in stages]
    micro_batch = "given" if model.settings.sequences_per_device else model.layout_basis
    estimates = {
        "parameters": Estimate(model.parameters, model.parameters_basis),
        "sequences_per_step": Estimate(run.sequences_per_step, batch),
        "tokens_per_step": Estimate(run.sequences_per_step * model.settings.input_length, batch),
        "nodes": Estimate(model.nodes, nodes),
        "devices": Estimate(layout.devices, nodes),
        "sequences_per_device": Estimate(layout.sequences_per_device, micro_batch),
        "accumulation_steps": Estimate(layout.accumulation_steps, micro_batch),
        "steps": Estimate(run.steps, model.steps_basis),
        "input_tokens": Estimate(model.input_tokens, model.tokens_basis),
        "memory_gib_per_device": Estimate(layout.memory_bytes(model.work) / GIB, "assumed"),
        "tokens_per_second_per_device": model.speed,
        "wall_hours": Estimate(model.wall_hours * own_share, time),
        "segments": Estimate(time_limit_segments(model, site) if own_share else 0, time),
        "device_hours": Estimate(model.device_hours * own_share, time),
        "billed_gpu_hours": Estimate(billed, time),
        "billed_gpu_hours_left": Estimate(
            own_share and billed * min(1, model.share_left / own_share), time
        ),
        "core_hours": Estimate(billed_core_hours(needs, site), "assumed"),
        "disk_bytes": Estimate(round(sum(each.disk_bytes for each in needs)), "assumed"),
        "files": Estimate(sum(each.files for each in needs), "assumed"),
    }
    return {
        "name": model.name,
        "title": training.campaign.title(model.name),
        **{key: estimate.value for key, estimate in estimates.items()},
        "precision": run.precision,
        "zero_stage": layout.zero_stage,
        "offload": layout.offload,
        "activation_checkpointing": layout.activation_checkpointing,
        "tensor_parallel": layout.tensor_parallel,
        "compile": layout.compile,
        "attention": layout.attention,
        **_data_entries(model),
        "basis": {key: estimate.basis for key, estimate in estimates.items()}
        | {key: basis_of(key, _text_basis(model)) for key in ("dropout", "weight_decay")},
        **_warning_entries(model_warnings_by_kind(training)),
        "dropout": getattr(model.settings, "dropout", None),
        "weight_decay": model.settings.weight_decay,
        "parent": own.parent if (own := training.campaign.models.get(model.name)) else None,
        "same_training_as": training.adopted_from,
    }


def _text_basis(model: RunForecast) -> Basis:
    sizes = model.text_tokens.values() if isinstance(model, ModelForecast) else []
    return weakest(*(each.basis for each in sizes))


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
