"""The campaign as a graph of stages, and which of them still have work to do.

Staleness is decided here, from the stages' own records. Snakemake is shown only what is pending,
so that no flag, file time or lost metadata can make it redo finished work.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from manyt5.campaign.campaign import Campaign, Model
from manyt5.campaign.checkpoint_folders import CheckpointFolders
from manyt5.campaign.errors import Problems, UserError
from manyt5.campaign.identities import forbidden_changes, text_identity, training_identity
from manyt5.campaign.paths import MANIFEST
from manyt5.campaign.pilots import pilot_folder
from manyt5.campaign.pretrained import Pretrained
from manyt5.campaign.records import fingerprint
from manyt5.campaign.runs import raw_tokens_per_step, stated_steps
from manyt5.campaign.shares import mix_of
from manyt5.campaign.specs import (
    ExportSpec,
    FetchSpec,
    ShardSpec,
    Spec,
    TokenizerSpec,
    TokenizeSpec,
    TrainSpec,
)

_S = TypeVar("_S", bound=Spec, covariant=True)


@dataclass(eq=False)
class Stage(Generic[_S]):
    spec: _S
    upstream: "list[Stage[Spec]]" = field(default_factory=list)

    @cached_property
    def manifest(self) -> dict[str, Any] | None:
        """None until the stage has finished."""
        return self.spec.finished_manifest()

    @property
    def output(self) -> Path:
        return self.spec.folder / MANIFEST

    @cached_property
    def is_pending(self) -> bool:
        """Also true when only the declared output is missing, which costs nothing to mend."""
        return self.manifest is None or not self.output.exists()

    @property
    def pending_upstream(self) -> "list[Stage[Spec]]":
        return [] if self.manifest else [stage for stage in self.upstream if stage.is_pending]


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
        self.fetches: dict[str, Stage[FetchSpec]] = {}
        self.shards: dict[str, Stage[ShardSpec]] = {}
        for code in used:
            with problems.collecting(campaign.languages[code].row.place):
                self.shards[code] = self._shard(code)
        problems.raise_if_any()
        self.models = {name: self._model(model) for name, model in campaign.models.items()}

    def refuse_changes_under_trainings(self) -> None:
        if changes := self.changes_under_trainings():
            raise UserError(*changes)

    def changes_under_trainings(self) -> list[str]:
        return forbidden_changes(
            self.campaign,
            {code: stage.spec.identity for code, stage in self.shards.items()},
            {name: stages.train.spec.identity for name, stages in self.models.items()},
        )

    @property
    def stages(self) -> list[Stage[Spec]]:
        of_models = (stage for model in self.models.values() for stage in model.all)
        return [*self.fetches.values(), *self.shards.values(), *of_models]

    @property
    def exports(self) -> list[Stage[Spec]]:
        return [model.export for model in self.models.values()]

    @property
    def needed_token_stores(self) -> list[Stage[Spec]]:
        untrained = (model for model in self.models.values() if not model.is_trained)
        return [store for model in untrained for store in model.tokens.values()]

    def _fetched(self, name: str) -> tuple[Path, list[Stage[Spec]]]:
        """Where a model from elsewhere will be, and the stage that brings it if one must."""
        source, results = Pretrained(name), self.campaign.results
        if not source.on_hub:
            return source.path, []
        spec = FetchSpec(
            results_root=results.root,
            identity={"name": name},
            model=source.label,
            repository=source.on_hub[0],
            revision=source.on_hub[1],
        )
        return spec.folder, [self.fetches.setdefault(source.label, Stage(spec))]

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
            least_step=model.settings.extend_to_steps or 0,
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
        identity = inputs | mix.model_dump(exclude_none=True)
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
        if steps:
            started = self.campaign.started.get(model.name)
            settled_steps = started.settled["run"]["steps"] if started else 0
            steps = max(steps, settled_steps, model.settings.extend_to_steps or 0)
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
        first_weights, fetches = None, list[Stage[Spec]]()
        if model.settings.init_from:
            first_weights, fetches = self._fetched(model.settings.init_from)
        spec = TrainSpec(
            **rank_job_fields(campaign),
            identity=training_identity(model, campaign.config.seed, texts),
            model=model.name,
            settings=model.settings,
            deepspeed_extras={},
            built_in_defaults=campaign.built_in_defaults(model.name),
            tokenizer_fingerprint=tokenizer.spec.fingerprint,
            token_fingerprints={code: stage.spec.fingerprint for code, stage in tokens.items()},
            first_weights=first_weights,
            pilot_folder=pilot_folder(campaign.results, site, campaign.hardware, model.settings),
        )
        has_own_weights = fetches and CheckpointFolders(spec.folder).steps()
        return Stage(spec, [tokenizer, *tokens.values(), *([] if has_own_weights else fetches)])


def rank_job_fields(campaign: Campaign) -> dict[str, Any]:
    site = campaign.config.site
    set_up = fingerprint(site.software | {"gpu_partition": site.gpu_partition})
    needs_proof = site.scheduler != "local" and site.prove_first
    return {
        "results_root": campaign.results.root,
        "seed": campaign.config.seed,
        "hardware": campaign.hardware,
        "site_name": campaign.site_name,
        "site_proof": campaign.results.control / "proven" / set_up if needs_proof else None,
        "retries_without_progress": site.retries_without_progress,
        "startup_timeout_seconds": site.startup_timeout_seconds,
        "hang_timeout_seconds": site.hang_timeout_seconds,
    }


def pending_stages(targets: Iterable[Stage[Spec]]) -> list[Stage[Spec]]:
    """The pending targets and all that they wait for, upstream first."""
    found: dict[Stage[Spec], None] = {}

    def visit(stage: Stage[Spec]) -> None:
        if stage.is_pending and stage not in found:
            for earlier in stage.pending_upstream:
                visit(earlier)
            found[stage] = None

    for target in targets:
        visit(target)
    return list(found)
