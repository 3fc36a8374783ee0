"""This module forecasts a pre-training, and how much of each language it will read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from manyt5.campaign.auto_settings import as_run
from manyt5.campaign.hardware import Hardware
from manyt5.campaign.layouts import node_count
from manyt5.campaign.resolution import TokenizedText, resolve_pretraining
from manyt5.campaign.runs import raw_tokens_per_step, stated_steps, workload
from manyt5.forecast.estimates import Basis, Estimate, weakest
from manyt5.forecast.run import RunForecast, SavedProgress
from manyt5.forecast.speed import Speeds
from manyt5.results.pilots import Pilot
from manyt5.results.trainings import PretrainingState
from manyt5.settings.training import ModelSettings


@dataclass(frozen=True)
class ModelForecast(RunForecast):
    # These have numbers in the place of `auto`.
    settings: ModelSettings
    text_tokens: Mapping[str, Estimate]
    shares_basis: Basis

    def tokens_read(self, language: str) -> float:
        return self.run.shares[language] * self.run.steps * raw_tokens_per_step(self.settings)

    def epochs(self, language: str) -> float:
        return self.tokens_read(language) / self.text_tokens[language].value

    def tokens_stored(self, language: str) -> float:
        wanted = math.inf if stated_steps(self.settings) is None else self.tokens_read(language)
        return min(wanted, self.text_tokens[language].value)


@dataclass(frozen=True)
class TextEstimate:
    """This is what the plan knows of a model's tokenized text, and how sure it is of that."""

    start: TokenizedText | PretrainingState
    tokens: Mapping[str, Estimate]
    has_tokenizer: bool
    # This is the basis of the languages' sizes, on which shares rest until there is a tokenizer.
    sizes_basis: Basis


def forecast_pretraining(
    name: str,
    settings: ModelSettings,
    hardware: Hardware,
    text: TextEstimate,
    progress: SavedProgress,
    pilot: Pilot | None,
    speeds: Speeds,
) -> ModelForecast:
    steps_saved, tokens = progress.steps_saved, text.tokens
    resolved = resolve_pretraining(
        settings, hardware, text.start, steps_saved, pilot, progress.is_finished
    )
    run, layout = resolved.run, resolved.layout
    settings = as_run(settings, run)
    pilot = pilot if pilot and pilot.describes(layout) else None
    asked_work = workload(settings, settings.vocab_size, run.precision)
    piloted = pilot.speed_in(asked_work, layout) if pilot else None
    is_stated = run.steps in (stated_steps(settings), settings.extend_to_steps)
    steps_basis = "given" if is_stated else weakest(*(each.basis for each in tokens.values()))
    shares_basis = "measured" if text.has_tokenizer else text.sizes_basis
    return ModelForecast(
        name=name,
        settings=settings,
        run=run,
        layout=layout,
        nodes=node_count(settings, hardware),
        work=resolved.work,
        input_tokens=run.steps * run.sequences_per_step * settings.input_length,
        steps_basis=steps_basis,
        tokens_basis=steps_basis,
        text_tokens=tokens,
        speed=speeds.of(settings, asked_work, layout.devices, piloted),
        steps_saved=steps_saved,
        layout_basis="measured" if steps_saved or pilot else "assumed",
        parameters_basis="measured" if text.has_tokenizer else "given",
        shares_basis="given" if len(tokens) == 1 else shares_basis,
    )
