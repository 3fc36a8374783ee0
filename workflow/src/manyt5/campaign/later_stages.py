"""The stages that start from a finished model: fine-tunes and evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from manyt5.campaign.campaign import Campaign
from manyt5.campaign.config import CONFIG_FILE
from manyt5.campaign.errors import Problems, UserError
from manyt5.campaign.evaluation_files import EvaluationFiles
from manyt5.campaign.finetunes import Finetune, tuning_settings
from manyt5.campaign.identities import finetune_identity
from manyt5.campaign.pending import Stage
from manyt5.campaign.records import Record
from manyt5.campaign.specs import EvaluateSpec, ExportSpec, FinetuneSpec, ShardSpec, Spec
from manyt5.campaign.stage_parts import Fetches, ModelSource, rank_job_fields

NER_PLACE = f"{CONFIG_FILE} (evaluation.ner_settings)"


@dataclass(frozen=True)
class FinetuneStages:
    train: Stage[FinetuneSpec]
    export: Stage[ExportSpec]

    @property
    def all(self) -> list[Stage[Spec]]:
        return [self.train, self.export]

    @property
    def is_trained(self) -> bool:
        return bool(self.train.manifest or self.export.manifest)


class LaterStages:
    def __init__(
        self,
        campaign: Campaign,
        shards: Mapping[str, Stage[ShardSpec]],
        pretrained: Mapping[str, ModelSource],
        fetches: Fetches,
    ) -> None:
        self._campaign, self._shards, self._fetches = campaign, shards, fetches
        self._sources = dict(pretrained)
        self._files = EvaluationFiles(campaign.config.evaluation)
        self.missing_files = self._files.problems
        self.finetunes: dict[str, FinetuneStages] = {}
        self.ner: dict[str, Stage[FinetuneSpec]] = {}
        self.evaluations: dict[str, Stage[EvaluateSpec]] = {}
        for name, model in campaign.models.items():
            self._add_evaluation(name, pretrained[name], model.languages)
        for name, baseline in campaign.config.baselines.items():
            self._sources[name] = fetches.source(
                baseline.base, Record.read(campaign.results.evaluation(name))
            )
            languages = baseline.languages or list(shards or campaign.languages)
            self._add_evaluation(name, self._sources[name], languages)
        for name, finetune in campaign.finetunes.items():
            self._add_finetune(name, finetune)

    def _add_finetune(self, name: str, finetune: Finetune) -> None:
        if finetune.base in self._campaign.finetunes.keys() - self._sources.keys():
            raise UserError(f"{finetune.place}: its base is a fine-tune; list that one before it")
        base = self._sources.get(finetune.base) or self._fetches.source(
            finetune.base, self._campaign.started.get(name)
        )
        train = self._tuning(name, None, finetune, base)
        spec = ExportSpec(
            results_root=self._campaign.results.root,
            identity={"training": train.spec.fingerprint},
            model=name,
            language_names={},
            base_folder=base.folder,
        )
        export = Stage(spec, [train, *base.stages])
        self.finetunes[name] = FinetuneStages(train, export)
        identity = {"base": name, "base_training": train.spec.fingerprint}
        self._sources[name] = ModelSource(spec.folder, [export], identity)
        self._add_evaluation(name, self._sources[name], [])

    def _tuning(
        self, name: str, language: str | None, finetune: Finetune, base: ModelSource
    ) -> Stage[FinetuneSpec]:
        campaign = self._campaign
        started = None if language else campaign.started.get(name)
        spec = FinetuneSpec(
            **rank_job_fields(campaign),
            rule="ner" if language else "finetune",
            identity=finetune_identity(finetune, base.identity, campaign.config.seed, started),
            model=name,
            language=language,
            settings=finetune.settings,
            built_in_defaults={} if language else campaign.built_in_defaults(name),
            deepspeed_extras=finetune.deepspeed_extras,
            base_name=finetune.base,
            base_folder=base.folder,
            tasks=finetune.tasks,
        )
        return Stage(spec, base.stages)

    def _add_evaluation(self, name: str, source: ModelSource, languages: Sequence[str]) -> None:
        campaign, settings = self._campaign, self._campaign.config.evaluation
        extended = {"base_steps": steps} if (steps := campaign.extended_steps(name)) else {}
        source = ModelSource(source.folder, source.stages, source.identity | extended)
        shards = {code: self._shards[code] for code in languages if code in self._shards}
        pairs = {code: path for code in languages if (path := self._files.minimal_pairs(code))}
        entities = {code: self._ner(name, code, source) for code in languages}
        ner = [stage for stage in entities.values() if isinstance(stage, Stage)]
        inputs: dict[str, Any] = {
            "text_fingerprints": {code: stage.spec.fingerprint for code, stage in shards.items()},
            "no_data": {
                "held_out": {code: "no shards" for code in languages if code not in shards},
                "multiblimp": {code: "no files" for code in languages if code not in pairs},
                "ner": {code: why for code, why in entities.items() if isinstance(why, str)},
            },
        }
        spec = EvaluateSpec(
            results_root=campaign.results.root,
            identity={
                "model": source.identity,
                "passages": [settings.held_out_passages, settings.passage_characters],
                "pairs": {code: path.stat().st_size for code, path in pairs.items()},
                "ner": [stage.spec.fingerprint for stage in ner],
                **inputs,
            },
            model=name,
            model_name=baseline.base if (baseline := campaign.config.baselines.get(name)) else name,
            model_folder=source.folder,
            settings=settings,
            minimal_pairs=pairs,
            finetunes={stage.spec.folder: stage.spec.fingerprint for stage in ner},
            **inputs,
        )
        earlier = Record.read(spec.folder) if self.missing_files else None
        if earlier and earlier.manifest and earlier.identity["model"] == source.identity:
            # The files may go once they have been scored.
            spec = spec.model_copy(update={"identity": earlier.identity})
        # Purged shards are not made again for the sake of their few held-out documents.
        trained_on = {code for record in campaign.started.values() for code in record.texts}
        unmade = [stage for code, stage in shards.items() if code not in trained_on]
        self.evaluations[name] = Stage(spec, [*source.stages, *ner, *unmade])

    def _ner(self, name: str, language: str, source: ModelSource) -> Stage[FinetuneSpec] | str:
        """Or why there is none."""
        campaign, task = self._campaign, self._files.entities(language)
        if isinstance(task, str):
            return task
        problems = Problems()
        with problems.collecting(NER_PLACE):
            settings = tuning_settings(campaign.hardware, {}, campaign.config.ner_settings)
        problems.raise_if_any()
        finetune = Finetune(NER_PLACE, name, *settings, {language: task})
        stage = self._tuning(name, language, finetune, source)
        self.ner[stage.spec.label] = stage
        return stage
