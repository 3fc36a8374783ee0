"""The train stage pre-trains a model on the token stores of its languages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from manyt5.campaign.identity_values import identity_values
from manyt5.campaign.layouts import pilot_folder
from manyt5.campaign.resolution import TokenizedText
from manyt5.forecast.estimates import Basis, Estimate, weakest
from manyt5.forecast.pretraining import ModelForecast, TextEstimate, forecast_pretraining
from manyt5.forecast.run import SavedProgress
from manyt5.results.pilots import read_pilot
from manyt5.results.records import Identity
from manyt5.results.trainings import PretrainingRecord, TrainingManifest
from manyt5.settings.training import ModelSettings, RecipeSettings
from manyt5.stages.fetch import outside_model
from manyt5.stages.spec import rank_job_fields
from manyt5.stages.tokenize import TokenizeStage
from manyt5.stages.tokenizer import TokenizerStage
from manyt5.stages.training_stage import TrainingSpec, TrainingStage

if TYPE_CHECKING:
    from manyt5.campaign.campaign import Campaign, Model
    from manyt5.stages.graph import Graph


class TrainSpec(TrainingSpec):
    folder_pattern = "models/{model}/train"
    manifest_type = TrainingManifest
    work = "manyt5.training.pretraining:pretrain"

    rule: Literal["train"] = "train"
    settings: ModelSettings
    tokenizer_fingerprint: str
    token_fingerprints: dict[str, str]
    first_weights: Path | None
    pilot_folder: Path

    def is_met_by(self, manifest: TrainingManifest) -> bool:
        return manifest.steps >= (self.settings.extend_to_steps or 0)


class TrainStage(TrainingStage[TrainSpec, TrainingManifest]):
    """Pre-train a model. Its checkpoints are not outputs, so Snakemake never deletes them."""

    spec_type = TrainSpec
    forecast: ModelForecast

    def __init__(self, graph: Graph, name: str) -> None:
        campaign, model = graph.campaign, graph.campaign.models[name]
        self.place, self.languages = model.place, model.languages
        self.tokenizer = graph.get(TokenizerStage, name)
        self.tokens = {code: graph.get(TokenizeStage, name, code) for code in model.languages}
        texts = {code: shard.spec.identity for code, shard in self.tokenizer.shards.items()}
        first = outside_model(graph, start) if (start := model.settings.init_from) else None
        spec = TrainSpec(
            **rank_job_fields(campaign),
            identity=training_identity(model, campaign.config.seed, texts),
            model=name,
            settings=model.settings,
            deepspeed_extras=model.deepspeed_extras,
            built_in_defaults=campaign.built_in_defaults(name),
            tokenizer_fingerprint=self.tokenizer.spec.fingerprint,
            token_fingerprints={code: s.spec.fingerprint for code, s in self.tokens.items()},
            first_weights=first.folder if first else None,
            pilot_folder=pilot_folder(
                campaign.results, campaign.config.site, campaign.hardware, model.settings
            ),
        )
        super().__init__(graph, spec, [self.tokenizer, *self.tokens.values()])
        if first and not self.steps_saved():
            self.upstream += first.stages

    @classmethod
    def names(cls, campaign: Campaign) -> Iterable[str]:
        return campaign.models

    def make_forecast(self) -> ModelForecast:
        spec, record = self.spec, self.campaign.started.get(self.spec.model)
        shards = self.tokenizer.shards.values()
        sizes_basis = weakest(*(shard.text.corpus_characters.basis for shard in shards))
        if isinstance(record, PretrainingRecord) and record.identity == spec.identity:
            tokens = {c: Estimate(n, "measured") for c, n in record.state.text_tokens.items()}
            text = TextEstimate(record.state, tokens, True, sizes_basis)
            progress = SavedProgress(self.steps_saved())
            if self.graph.is_trained(spec.model):
                progress = SavedProgress(record.state.run.steps, is_finished=True)
        else:
            text, progress = self._estimate_text(sizes_basis), SavedProgress()
        pilot, speeds = read_pilot(spec.pilot_folder), self.graph.speeds
        return forecast_pretraining(
            spec.model, spec.settings, spec.hardware, text, progress, pilot, speeds
        )

    def _estimate_text(self, sizes_basis: Basis) -> TextEstimate:
        """Takes each fact from the last stage that has measured it so far."""
        tokenizer, tokens = self.tokenizer.manifest, {}
        for code, stage in self.tokens.items():
            text = stage.shard.text
            if store := stage.recorded_manifest() if tokenizer else None:
                tokens[code] = Estimate(store.tokens_in_text, "measured")
                continue
            quality = tokenizer.quality.get(code) if tokenizer else None
            per_token = quality.characters_per_token if quality else None
            per_token = per_token or text.assumed_characters_per_token
            tokens[code] = Estimate(max(1, text.sample_characters / per_token), "assumed")
        if tokenizer:
            vocab_size, shares = tokenizer.vocab_size, tokenizer.shares
        else:
            sizes = {code: s.shard.text.corpus_characters.value for code, s in self.tokens.items()}
            vocab_size = self.spec.settings.vocab_size
            shares = self.tokenizer.spec.mix.shares(sizes, {})
        counts = {code: estimate.value for code, estimate in tokens.items()}
        start = TokenizedText(vocab_size, shares, counts)
        return TextEstimate(start, tokens, tokenizer is not None, sizes_basis)


def training_identity(model: Model, seed: int, texts: Mapping[str, Identity]) -> Identity:
    recipe = identity_values(model.settings, only=RecipeSettings.model_fields, drops_unset=True)
    if len(model.languages) == 1:
        del recipe["sampling"]
    if model.given_tokenizer:
        del recipe["tokenizer_sample_characters"]
        recipe["given_tokenizer"] = identity_values(model.given_tokenizer, without={"path"})
    text = {language: texts[language] for language in model.languages}
    return {**recipe, "seed": seed, "text": text}
