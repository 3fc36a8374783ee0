"""The campaign as a graph of stages."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from manyt5.campaign.campaign import Campaign, Model
from manyt5.campaign.checkpoint_folders import CheckpointFolders
from manyt5.campaign.errors import Problems, UserError
from manyt5.campaign.identities import forbidden_changes, text_identity, training_identity
from manyt5.campaign.identity_values import identity_values
from manyt5.campaign.later_stages import FinetuneStages, LaterStages
from manyt5.campaign.pending import Stage, pending_stages
from manyt5.campaign.pilots import pilot_folder
from manyt5.campaign.runs import raw_tokens_per_step, stated_steps
from manyt5.campaign.shares import mix_of
from manyt5.campaign.specs import (
    ExportSpec,
    ShardSpec,
    Spec,
    TokenizerSpec,
    TokenizeSpec,
    TrainSpec,
)
from manyt5.campaign.stage_parts import Fetches, ModelSource, rank_job_fields


@dataclass(frozen=True)
class ModelStages:
    tokenizer: Stage[TokenizerSpec]
    tokens: dict[str, Stage[TokenizeSpec]]
    train: Stage[TrainSpec]
    export: Stage[ExportSpec]

    @property
    def all(self) -> list[Stage[Spec]]:
        return [self.tokenizer, *self.tokens.values(), self.train, self.export]

    @property
    def is_trained(self) -> bool:
        return bool(self.train.manifest or self.export.manifest)


class Graph:
    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign
        used = sorted({code for model in campaign.models.values() for code in model.languages})
        problems = Problems()
        self._fetches = Fetches(campaign.results)
        self.shards: dict[str, Stage[ShardSpec]] = {}
        for code in used:
            with problems.collecting(campaign.languages[code].row.place):
                self.shards[code] = self._shard(code)
        problems.raise_if_any()
        self.models = {name: self._model(model) for name, model in campaign.models.items()}
        sources = {name: self._source(name) for name in self.models}
        self.later = LaterStages(campaign, self.shards, sources, self._fetches)

    def refuse_changes_under_trainings(self) -> None:
        if changes := self.changes_under_trainings():
            raise UserError(*changes)

    def changes_under_trainings(self) -> list[str]:
        return forbidden_changes(
            self.campaign,
            {code: stage.spec.identity for code, stage in self.shards.items()},
            {name: stages.train.spec.identity for name, stages in self.trained.items()},
        )

    @property
    def trained(self) -> Mapping[str, ModelStages | FinetuneStages]:
        return self.models | self.later.finetunes

    @property
    def evaluations(self) -> list[Stage[Spec]]:
        return list(self.later.evaluations.values())

    @property
    def goals(self) -> list[Stage[Spec]]:
        """What a campaign is for. Every other stage leads to one of these."""
        return [*self.exports, *self.evaluations]

    @property
    def unfinished(self) -> list[Spec]:
        return [stage.spec for stage in pending_stages(self.goals) if not stage.manifest]

    @property
    def stages(self) -> list[Stage[Spec]]:
        of_models = (stage for model in self.trained.values() for stage in model.all)
        return [
            *self._fetches.stages.values(),
            *self.shards.values(),
            *of_models,
            *self.later.ner.values(),
            *self.evaluations,
        ]

    @property
    def exports(self) -> list[Stage[Spec]]:
        return [model.export for model in self.trained.values()]

    @property
    def needed_token_stores(self) -> list[Stage[Spec]]:
        untrained = (model for model in self.models.values() if not model.is_trained)
        return [store for model in untrained for store in model.tokens.values()]

    def _source(self, name: str) -> ModelSource:
        export = self.models[name].export
        identity = {"base": name, "base_training": export.spec.identity["training"]}
        return ModelSource(export.spec.folder, [export], identity)

    def _shard(self, code: str) -> Stage[ShardSpec]:
        language = self.campaign.languages[code]
        spec = ShardSpec(
            results_root=self.campaign.results.root,
            identity=text_identity(self.campaign, language),
            language=code,
            corpus=language.corpus,
            settings=language.settings,
            seed=self.campaign.config.seed,
            stated_characters=language.row.characters,
        )
        return Stage(spec)

    def _model(self, model: Model) -> ModelStages:
        tokenizer = self._tokenizer(model)
        tokens = {code: self._tokens(model, code, tokenizer) for code in model.languages}
        train = self._train(model, tokenizer, tokens)
        export = ExportSpec(
            results_root=self.campaign.results.root,
            identity={"training": train.spec.fingerprint},
            model=model.name,
            language_names={code: self.campaign.languages[code].row.name for code in tokens},
            least_step=self.campaign.extended_steps(model.name),
        )
        return ModelStages(tokenizer, tokens, train, Stage(export, [train]))

    def _tokenizer(self, model: Model) -> Stage[TokenizerSpec]:
        settings, given = model.settings, model.given_tokenizer
        inputs: dict[str, Any] = {
            "text_fingerprints": {c: self.shards[c].spec.fingerprint for c in model.languages},
            "vocab_size": settings.vocab_size,
            "sentinels": given.sentinels if given else settings.objectives.sentinels,
            "sample_characters": settings.tokenizer_sample_characters,
        }
        mix = mix_of(settings, len(model.languages))
        identity = inputs | identity_values(mix)
        if given:
            identity |= {"given": given.checksum, "sample_characters": None}
        spec = TokenizerSpec(
            results_root=self.campaign.results.root,
            identity=identity,
            model=model.name,
            mix=mix,
            given=given,
            **inputs,
        )
        return Stage(spec, [self.shards[code] for code in model.languages])

    def _tokens(
        self, model: Model, code: str, tokenizer: Stage[TokenizerSpec]
    ) -> Stage[TokenizeSpec]:
        steps = stated_steps(model.settings)
        steps = steps and max(steps, self.campaign.extended_steps(model.name))
        inputs: dict[str, Any] = {
            "text_fingerprint": self.shards[code].spec.fingerprint,
            "tokenizer_fingerprint": tokenizer.spec.fingerprint,
        }
        spec = TokenizeSpec(
            results_root=self.campaign.results.root,
            identity=inputs,
            model=model.name,
            language=code,
            raw_length=model.settings.objectives.raw_length,
            run_tokens=steps and steps * raw_tokens_per_step(model.settings),
            **inputs,
        )
        return Stage(spec, [self.shards[code], tokenizer])

    def _train(
        self, model: Model, tokenizer: Stage[TokenizerSpec], tokens: dict[str, Stage[TokenizeSpec]]
    ) -> Stage[TrainSpec]:
        campaign, site = self.campaign, self.campaign.config.site
        texts = {code: self.shards[code].spec.identity for code in model.languages}
        first = self._fetches.source(name) if (name := model.settings.init_from) else None
        spec = TrainSpec(
            **rank_job_fields(campaign),
            identity=training_identity(model, campaign.config.seed, texts),
            model=model.name,
            settings=model.settings,
            deepspeed_extras=model.deepspeed_extras,
            built_in_defaults=campaign.built_in_defaults(model.name),
            tokenizer_fingerprint=tokenizer.spec.fingerprint,
            token_fingerprints={code: stage.spec.fingerprint for code, stage in tokens.items()},
            first_weights=first.folder if first else None,
            pilot_folder=pilot_folder(campaign.results, site, campaign.hardware, model.settings),
        )
        fetches = first.stages if first and not CheckpointFolders(spec.folder).steps() else []
        return Stage(spec, [tokenizer, *tokens.values(), *fetches])
