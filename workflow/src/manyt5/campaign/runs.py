"""From settings to the numbers of a run. The plan and the trainer both come through here."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from manyt5.campaign.hardware import GIB, Hardware
from manyt5.campaign.settings import ModelSettings, RecipeSettings, Sampling
from manyt5.campaign.values import Strict
from manyt5.recipe import RecipeError
from manyt5.recipe.batching import device_share
from manyt5.recipe.layout import Layout, choose_layout
from manyt5.recipe.memory import Workload
from manyt5.recipe.mixing import temperature_shares
from manyt5.recipe.schedule import default_warmup_steps
from manyt5.recipe.vocabulary import smallest_vocab_size

Precision = Literal["fp32", "bf16"]


class Run(Strict):
    """What is settled at a run's first start, and kept to its end."""

    vocab_size: int
    steps: int
    warmup_steps: int
    sequences_per_step: int
    precision: Precision
    shares: dict[str, float]


def sequences_per_step(settings: RecipeSettings) -> int:
    if settings.tokens_per_step is None:
        assert settings.sequences_per_step is not None
        return settings.sequences_per_step
    length = max(settings.input_length, settings.spans.target_length)
    if settings.tokens_per_step < length:
        raise RecipeError(
            f"tokens_per_step {settings.tokens_per_step} is less than one sequence; "
            f"use a multiple of {length}"
        )
    return settings.tokens_per_step // length


def stated_steps(settings: RecipeSettings) -> int | None:
    """The steps asked for, before `max_epochs`. None if they follow from the text's size."""
    if settings.train_tokens is None:
        return settings.steps
    return math.ceil(settings.train_tokens / (sequences_per_step(settings) * settings.input_length))


def raw_tokens_per_step(settings: RecipeSettings) -> int:
    """Epochs are counted in these: corruption shortens the text that an example reads."""
    return sequences_per_step(settings) * settings.spans.raw_length


def language_shares(sampling: Sampling, characters: Mapping[str, float]) -> dict[str, float]:
    return temperature_shares(characters, sampling.alpha)


def precision_on(hardware: Hardware, settings: RecipeSettings) -> Precision:
    return settings.precision or ("fp32" if hardware.accelerator == "cpu" else "bf16")


def resolve_run(
    settings: RecipeSettings,
    hardware: Hardware,
    vocab_size: int,
    shares: Mapping[str, float],
    text_tokens: float,
) -> Run:
    steps_per_epoch = text_tokens / raw_tokens_per_step(settings)
    steps = stated_steps(settings) or math.ceil((settings.epochs or 1) * steps_per_epoch)
    if settings.max_epochs:
        steps = min(steps, max(1, math.floor(settings.max_epochs * steps_per_epoch)))
    warmup_steps = settings.warmup_steps
    return Run(
        vocab_size=vocab_size,
        steps=steps,
        warmup_steps=default_warmup_steps(steps) if warmup_steps is None else warmup_steps,
        sequences_per_step=sequences_per_step(settings),
        precision=precision_on(hardware, settings),
        shares=dict(shares),
    )


def workload(settings: RecipeSettings, vocab_size: int, precision: Precision) -> Workload:
    return Workload(
        settings.model,
        vocab_size,
        settings.input_length,
        settings.spans.target_length,
        bytes_per_value=2 if precision == "bf16" else 4,
    )


def node_count(settings: ModelSettings, hardware: Hardware) -> int:
    return 1 if hardware.single_node else settings.nodes


def resolve_layout(settings: ModelSettings, hardware: Hardware, work: Workload) -> Layout:
    nodes = node_count(settings, hardware)
    on_cpu = hardware.accelerator == "cpu"
    return choose_layout(
        work,
        devices=nodes * hardware.devices_per_node,
        device_share=device_share(sequences_per_step(settings), nodes, hardware.devices_per_node),
        device_memory_bytes=hardware.device_memory_gib * GIB,
        sequences_per_device=settings.sequences_per_device,
        zero_stage=settings.zero_stage,
        offload=bool(settings.offload) if on_cpu else settings.offload,
        activation_checkpointing=settings.activation_checkpointing,
    )


def layout_request(settings: ModelSettings, hardware: Hardware) -> dict[str, Any]:
    """All that the user can change about a layout."""
    choices = {"sequences_per_device", "zero_stage", "offload", "activation_checkpointing"}
    return settings.model_dump(include=choices) | {
        "devices": node_count(settings, hardware) * hardware.devices_per_node,
        "device_memory_gib": hardware.device_memory_gib,
    }


def started_layout(
    settings: ModelSettings, hardware: Hardware, settled: Mapping[str, Any]
) -> Layout:
    """A started run keeps its `auto` choices until the user asks for another layout."""
    if settled.get("layout_request") == layout_request(settings, hardware):
        return Layout(**settled["layout"])
    run = Run.model_validate(settled["run"])
    return resolve_layout(settings, hardware, workload(settings, run.vocab_size, run.precision))


def check_vocab_size(settings: RecipeSettings) -> None:
    sentinels = settings.spans.sentinels
    if settings.vocab_size < smallest_vocab_size(sentinels):
        raise RecipeError(
            f"vocab_size {settings.vocab_size} leaves no room beside 256 bytes and {sentinels} "
            f"sentinels; use at least {smallest_vocab_size(sentinels)}"
        )
