"""The plan warns of repeated text, and of runs that exceed memory, limits or the budget."""

import math
from collections.abc import Iterator, Sequence

from manyt5.campaign.campaign import Campaign
from manyt5.campaign.hardware import GIB
from manyt5.campaign.runs import raw_tokens_per_step
from manyt5.forecast.pretraining import ModelForecast
from manyt5.forecast.resources import exceeded_limits
from manyt5.recipe.memory import USABLE_MEMORY_SHARE
from manyt5.reporting.units import amount_text
from manyt5.settings.config import CONFIG_FILE
from manyt5.stages.graph import Graph
from manyt5.stages.shard import ShardStage
from manyt5.stages.stage import AnyStage
from manyt5.stages.training_stage import AnyTraining

# Repeats up to about here are nearly as good as new text (Muennighoff et al., 2023, for decoders).
HARMLESS_EPOCHS = 4


def _hours_saved_by_cap(model: ModelForecast, billed_gpu_hours: float) -> float:
    text_tokens = sum(tokens.value for tokens in model.text_tokens.values())
    capped_steps = math.floor(HARMLESS_EPOCHS * text_tokens / raw_tokens_per_step(model.settings))
    share_saved = 1 - min(model.run.steps, max(1, capped_steps)) / model.run.steps
    return 0.0 if model.steps_saved else billed_gpu_hours * share_saved


def memory_warning(training: AnyTraining) -> str | None:
    model, memory_gib = training.forecast, training.spec.hardware.device_memory_gib
    if not model.share_left or model.layout.fits(model.work, memory_gib * GIB):
        return None
    is_auto = model.settings.sequences_per_device is None
    return (
        f"{model.name} will not fit: {model.layout.sequences_per_device} sequences per device need "
        f"about {model.layout.memory_bytes(model.work) / GIB:,.1f} GiB, and only "
        f"{USABLE_MEMORY_SHARE:.0%} of the {memory_gib:g} GiB can be counted on; "
        + ("use more nodes or a smaller model" if is_auto else "set sequences_per_device to auto")
    )


def model_warnings(training: AnyTraining) -> Iterator[str]:
    if isinstance(training.forecast, ModelForecast):
        yield from _repeat_warnings(training.forecast, training.billed_gpu_hours)
    yield from training.forecast.warnings
    if too_large := memory_warning(training):
        yield too_large


def _repeat_warnings(model: ModelForecast, billed_gpu_hours: float) -> Iterator[str]:
    # A tenth more is allowed, so that a run capped at the harmless number is not warned of.
    cap = len(model.run.shares) > 1 and model.settings.sampling.unimax_epochs
    limit = min(cap or HARMLESS_EPOCHS, HARMLESS_EPOCHS)
    repeated = [code for code in model.run.shares if model.epochs(code) > 1.1 * limit]
    if repeated:
        worst = max(repeated, key=model.epochs)
        what = "its text" if len(model.run.shares) == 1 else worst
        warning = f"{model.name} repeats {what} for {amount_text(model.epochs(worst))} epochs"
        if len(repeated) > 1:
            warning += f", and {len(repeated) - 1} more languages for over {limit:g}"
        if saved := _hours_saved_by_cap(model, billed_gpu_hours):
            warning += f"; `max_epochs: {HARMLESS_EPOCHS}` would save "
            warning += f"{amount_text(saved)} billed GPU-hours"
        yield warning


def budget_problem(billed_gpu_hours: float, campaign: Campaign) -> str | None:
    budget = campaign.config.budget_gpu_hours
    if budget is None or billed_gpu_hours <= budget:
        return None
    return (
        f"the pending trainings are forecast to cost {amount_text(billed_gpu_hours)} billed "
        f"GPU-hours, and budget_gpu_hours in {CONFIG_FILE} is {budget:,g}; see `manyt5 plan`, "
        "and train less or raise the budget"
    )


def limit_problems(stages: Sequence[AnyStage]) -> list[str]:
    """Names the jobs that ask for more than their partition allows."""
    jobs: dict[tuple[str, str], list[str]] = {}
    for stage in (stage for stage in stages if stage.site.scheduler != "local"):
        resources = stage.resources()
        for excess in exceeded_limits(resources, stage.site.partition(resources.slurm_partition)):
            jobs.setdefault((stage.spec.rule, excess), []).append(stage.spec.label)
    return [
        f"{rule} asks for {excess} ({', '.join(labels)}); ask for less, or choose another "
        "partition under `site`"
        for (rule, excess), labels in jobs.items()
    ]


def campaign_warnings(graph: Graph, billed_gpu_hours_left: float) -> Iterator[str]:
    pretrainings = (stages.train for stages in graph.models.values())
    savings = [_hours_saved_by_cap(each.forecast, each.billed_gpu_hours) for each in pretrainings]
    if (shortened := sum(map(bool, savings))) > 1:
        yield (
            f"`max_epochs: {HARMLESS_EPOCHS}` would shorten {shortened} trainings and save "
            f"{amount_text(sum(savings))} billed GPU-hours in all"
        )
    yield from limit_problems(graph.unfinished)
    if over_budget := budget_problem(billed_gpu_hours_left, graph.campaign):
        yield over_budget
    yield from graph.problems
    yield from graph.warnings
    yield from graph.guesses
    guessed = (s for s in graph.of_kind(ShardStage) if s.text.corpus_characters.basis == "assumed")
    if unknown := [s.spec.language for s in guessed if not s.spec.corpus.files_for("train")]:
        yield (
            f"there is no corpus, and no `characters` in the table, for {', '.join(unknown)}; "
            "the plan takes each to be as large as sample_characters"
        )
    yield from graph.missing_evaluation_files
    yield from graph.campaign.warnings
