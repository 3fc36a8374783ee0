"""What the plan warns of."""

import math
from collections.abc import Iterator

from manyt5.campaign.config import CONFIG_FILE
from manyt5.campaign.hardware import GIB
from manyt5.campaign.runs import raw_tokens_per_step
from manyt5.recipe.memory import USABLE_MEMORY_SHARE
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.model_forecast import ModelForecast
from manyt5.reporting.resources import limit_problems
from manyt5.reporting.run_forecast import FinetuneForecast, RunForecast
from manyt5.reporting.units import amount_text

# Repeats up to about here are nearly as good as new text (Muennighoff et al., 2023, for decoders).
HARMLESS_EPOCHS = 4


def _hours_saved_by_cap(model: ModelForecast, forecast: Forecast) -> float:
    text_tokens = sum(tokens.value for tokens in model.text_tokens.values())
    capped_steps = math.floor(HARMLESS_EPOCHS * text_tokens / raw_tokens_per_step(model.settings))
    share_saved = 1 - min(model.run.steps, max(1, capped_steps)) / model.run.steps
    billed = model.device_hours * forecast.billed_per_device_hour
    return 0.0 if model.steps_saved else billed * share_saved


def memory_warning(model: RunForecast, forecast: Forecast) -> str | None:
    memory_gib = forecast.campaign.hardware.device_memory_gib
    if not model.share_left or model.layout.fits(model.work, memory_gib * GIB):
        return None
    is_auto = model.settings.sequences_per_device is None
    return (
        f"{model.name} will not fit: {model.layout.sequences_per_device} sequences per device need "
        f"about {model.layout.memory_bytes(model.work) / GIB:,.1f} GiB, and only "
        f"{USABLE_MEMORY_SHARE:.0%} of the {memory_gib:g} GiB can be counted on; "
        + ("use more nodes or a smaller model" if is_auto else "set sequences_per_device to auto")
    )


def model_warnings(model: RunForecast, forecast: Forecast) -> Iterator[str]:
    if isinstance(model, ModelForecast):
        yield from _repeat_warnings(model, forecast)
    if isinstance(model, FinetuneForecast):
        yield from model.warnings
    if too_large := memory_warning(model, forecast):
        yield too_large


def _repeat_warnings(model: ModelForecast, forecast: Forecast) -> Iterator[str]:
    # A tenth more, so that a run capped at the harmless number is not warned of.
    cap = len(model.run.shares) > 1 and model.settings.sampling.unimax_epochs
    limit = min(cap or HARMLESS_EPOCHS, HARMLESS_EPOCHS)
    repeated = [code for code in model.run.shares if model.epochs(code) > 1.1 * limit]
    if repeated:
        worst = max(repeated, key=model.epochs)
        what = "its text" if len(model.run.shares) == 1 else worst
        warning = f"{model.name} repeats {what} for {amount_text(model.epochs(worst))} epochs"
        if len(repeated) > 1:
            warning += f", and {len(repeated) - 1} more languages for over {limit:g}"
        if saved := _hours_saved_by_cap(model, forecast):
            warning += f"; `max_epochs: {HARMLESS_EPOCHS}` would save "
            warning += f"{amount_text(saved)} billed GPU-hours"
        yield warning


def budget_problem(billed_gpu_hours: float, forecast: Forecast) -> str | None:
    budget = forecast.campaign.config.budget_gpu_hours
    if budget is None or billed_gpu_hours <= budget:
        return None
    return (
        f"the pending trainings are forecast to cost {amount_text(billed_gpu_hours)} billed "
        f"GPU-hours, and budget_gpu_hours in {CONFIG_FILE} is {budget:,g}; see `manyt5 plan`, "
        "and train less or raise the budget"
    )


def campaign_warnings(forecast: Forecast, billed_gpu_hours_left: float) -> Iterator[str]:
    savings = [_hours_saved_by_cap(model, forecast) for model in forecast.models.values()]
    if (shortened := sum(map(bool, savings))) > 1:
        yield (
            f"`max_epochs: {HARMLESS_EPOCHS}` would shorten {shortened} trainings and save "
            f"{amount_text(sum(savings))} billed GPU-hours in all"
        )
    yield from limit_problems(forecast.graph.unfinished, forecast)
    if over_budget := budget_problem(billed_gpu_hours_left, forecast):
        yield over_budget
    yield from forecast.graph.changes_under_trainings()
    shards = forecast.graph.shards
    guessed = [
        code for code, text in forecast.texts.items() if text.corpus_characters.basis == "assumed"
    ]
    if unknown := [code for code in guessed if not shards[code].spec.corpus.files_for("train")]:
        yield (
            f"there is no corpus, and no `characters` in the table, for {', '.join(unknown)}; "
            "the plan takes each to be as large as sample_characters"
        )
    yield from forecast.graph.later.missing_files
    yield from forecast.campaign.warnings
