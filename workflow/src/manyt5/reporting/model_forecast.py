"""What a pre-training will read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from manyt5.campaign.campaign import Campaign
from manyt5.campaign.checkpoint_folders import CheckpointFolders
from manyt5.campaign.layouts import kept_layout, node_count, resolve_layout
from manyt5.campaign.pilots import read_pilot
from manyt5.campaign.records import Record
from manyt5.campaign.runs import (
    Run,
    raw_tokens_per_step,
    resolve_run,
    stated_steps,
    workload,
)
from manyt5.campaign.settings import ModelSettings
from manyt5.campaign.stages import ModelStages
from manyt5.recipe.layout import Layout
from manyt5.reporting.figures import Basis, Figure, weakest
from manyt5.reporting.run_forecast import RunForecast
from manyt5.reporting.speed import Speeds
from manyt5.reporting.text_forecast import TextForecast


@dataclass(frozen=True)
class ModelForecast(RunForecast):
    settings: ModelSettings
    text_tokens: Mapping[str, Figure]
    shares_basis: Basis

    def tokens_read(self, language: str) -> float:
        return self.run.shares[language] * self.run.steps * raw_tokens_per_step(self.settings)

    def epochs(self, language: str) -> float:
        return self.tokens_read(language) / self.text_tokens[language].value

    def tokens_stored(self, language: str) -> float:
        wanted = math.inf if stated_steps(self.settings) is None else self.tokens_read(language)
        return min(wanted, self.text_tokens[language].value)


def forecast_model(
    campaign: Campaign, stages: ModelStages, texts: Mapping[str, TextForecast], speeds: Speeds
) -> ModelForecast:
    spec, hardware = stages.train.spec, campaign.hardware
    settings, name = spec.settings, spec.model
    record = campaign.started.get(name)
    layout, steps_saved, pilot = None, 0, read_pilot(spec.pilot_folder)
    if record and record.identity == spec.identity:
        run, is_measured = Run.model_validate(record.settled["run"]), True
        tokens = {code: Figure(n, "measured") for code, n in record.settled["text_tokens"].items()}
        if stages.is_trained:
            layout, steps_saved = Layout(**record.settled["layout"]), run.steps
        else:
            layout = kept_layout(settings, hardware, record.settled)
            steps_saved = max(CheckpointFolders(spec.folder).steps(), default=0)
    else:
        run, tokens = _unstarted_run(campaign, stages, texts)
        is_measured = stages.tokenizer.manifest is not None
    run = run.extended_to(settings.extend_to_steps, steps_saved)
    work = workload(settings, run.vocab_size, run.precision)
    layout = layout or resolve_layout(settings, hardware, work, pilot)
    pilot = pilot if pilot and pilot.describes(layout) else None
    asked_work = workload(settings, settings.vocab_size, run.precision)
    speed = speeds.of(settings, asked_work, layout.devices, pilot)
    sizes_basis = weakest(*(texts[code].corpus_characters.basis for code in tokens))
    is_stated = run.steps in (stated_steps(settings), settings.extend_to_steps)
    steps_basis = "given" if is_stated else weakest(*(each.basis for each in tokens.values()))
    return ModelForecast(
        name=name,
        settings=settings,
        run=run,
        layout=layout,
        nodes=node_count(settings, hardware),
        work=work,
        input_tokens=run.steps * run.sequences_per_step * settings.input_length,
        steps_basis=steps_basis,
        tokens_basis=steps_basis,
        text_tokens=tokens,
        speed=speed,
        steps_saved=steps_saved,
        layout_basis="measured" if steps_saved or pilot else "assumed",
        parameters_basis="measured" if is_measured else "given",
        shares_basis="given" if len(tokens) == 1 else "measured" if is_measured else sizes_basis,
    )


def _unstarted_run(
    campaign: Campaign, stages: ModelStages, texts: Mapping[str, TextForecast]
) -> tuple[Run, dict[str, Figure]]:
    settings, tokenizer = stages.train.spec.settings, stages.tokenizer.manifest
    tokens = {}
    for code, stage in stages.tokens.items():
        record = Record.read(stage.spec.folder) if tokenizer else None
        if record and record.manifest and record.identity == stage.spec.identity:
            tokens[code] = Figure(record.manifest["tokens_in_text"], "measured")
            continue
        quality = tokenizer["quality"].get(code, {}) if tokenizer else {}
        per_token = quality.get("characters_per_token", texts[code].assumed_characters_per_token)
        tokens[code] = Figure(max(1, texts[code].sample_characters / per_token), "assumed")
    if tokenizer:
        vocab_size, shares = tokenizer["vocab_size"], tokenizer["shares"]
    else:
        sizes = {code: texts[code].corpus_characters.value for code in tokens}
        vocab_size, shares = settings.vocab_size, stages.tokenizer.spec.mix.shares(sizes, {})
    text_tokens = sum(figure.value for figure in tokens.values())
    return resolve_run(settings, campaign.hardware, vocab_size, shares, text_tokens), tokens
