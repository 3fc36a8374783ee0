"""The shard stage turns a language's corpus into shards, which depend on no model."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self

from pydantic import ConfigDict

from manyt5.campaign.identity_values import identity_values
from manyt5.files.errors import Problems
from manyt5.forecast.resources import Needs, cores_for, most_cores
from manyt5.forecast.text import TextForecast, forecast_text
from manyt5.results.paths import SHARD_FILES, UNIT_NOTES
from manyt5.results.records import Identity, Manifest, Record
from manyt5.results.trainings import TrainingRecord
from manyt5.settings.config import CONFIG_FILE
from manyt5.settings.training import TextSettings
from manyt5.sources.corpus import Corpus, CorpusFile, work_units
from manyt5.stages.spec import CpuSpec
from manyt5.stages.stage import Stage

if TYPE_CHECKING:
    from manyt5.campaign.campaign import Campaign, Language
    from manyt5.stages.graph import Graph

# These rates are the ones in docs/data.md, rounded up.
_SCAN_SECONDS_PER_STORED_MB = 0.02
_SHARD_SECONDS_PER_MB = 0.03
_SHARD_BYTES_PER_TEXT_BYTE = 0.5
_GIB_PER_WORKER = 1.0


class FileAccount(CorpusFile):
    documents_read: int
    documents_malformed: int
    first_faults: list[str]

    model_config = ConfigDict(extra="allow")


class ShardManifest(Manifest):
    language: str
    # Each document that was read is in exactly one of the next six counts.
    documents_read: int
    documents_train: int
    documents_validation: int
    documents_not_sampled: int
    documents_malformed: int
    documents_also_in_validation: int
    documents_validation_unused: int
    characters_train: int
    characters_validation: int
    characters_in_corpus: int
    characters_in_corpus_is_estimate: bool
    validation_source: str
    files: list[FileAccount]

    @property
    def trainable_characters(self) -> int:
        """Gives the language's full size, whatever was sampled, less what is held out."""
        return max(self.characters_in_corpus - self.characters_validation, self.characters_train)


class ShardSpec(CpuSpec):
    folder_pattern = "text/{language}"
    manifest_type = ShardManifest
    work = "manyt5.sharding.job:shard"

    rule: Literal["shard"] = "shard"
    language: str
    corpus: Corpus
    settings: TextSettings
    seed: int
    stated_characters: int | None

    def reusable_files(self, earlier: Record) -> list[str]:
        """Keeps the shards and their notes if only the corpus's files have changed.

        Each finished shard's note says which files it was made of.
        """
        has_same_settings = earlier.identity | {"corpus": self.identity["corpus"]} == self.identity
        return [SHARD_FILES, UNIT_NOTES] if has_same_settings else []

    def would_disturb(self, earlier: Record, model: str, training: TrainingRecord) -> bool:
        return training.texts.get(self.language) == earlier.identity and not training.manifest


class ShardStage(Stage[ShardSpec, ShardManifest]):
    """Sample a language's corpus, and hold out its validation text."""

    spec_type = ShardSpec
    input_heading = "corpus"

    def __init__(self, graph: Graph, code: str) -> None:
        campaign, problems = graph.campaign, Problems()
        language = self._language = campaign.languages[code]
        with problems.collecting(language.row.place):
            identity = text_identity(campaign, language)
        problems.raise_if_any()
        spec = ShardSpec(
            results_root=campaign.results.root,
            identity=identity,
            language=code,
            corpus=language.corpus,
            settings=language.settings,
            seed=campaign.config.seed,
            stated_characters=language.row.characters,
        )
        super().__init__(graph, spec)

    @classmethod
    def names(cls, campaign: Campaign) -> Iterable[str]:
        return campaign.used_languages

    @cached_property
    def text(self) -> TextForecast:
        spec, files = self.spec, self.spec.corpus.files_for("train")
        limit, measured = spec.settings.sample_characters, self.recorded_manifest()
        return forecast_text(spec.language, files, spec.stated_characters, limit, measured)

    def needs(self) -> Needs:
        text, files = self.text, self.spec.corpus.files_for("train")
        units = len(work_units(files)) or math.ceil(text.stored_bytes / 2e10)
        scanning = text.stored_bytes * _SCAN_SECONDS_PER_STORED_MB
        seconds = (scanning + text.sample_bytes * _SHARD_SECONDS_PER_MB) / 1e6
        cores = cores_for(seconds, min(units, most_cores(self.site)))
        return Needs(
            cores=cores,
            memory_gib=1 + cores * _GIB_PER_WORKER,
            core_seconds=seconds,
            disk_bytes=text.sample_bytes * _SHARD_BYTES_PER_TEXT_BYTE,
            files=min(units, 256) + 6,
            is_divisible=True,
        )

    @property
    def input_files(self) -> list[str]:
        return [self.spec.corpus.location] if self.spec.corpus.location else []

    def forget_input_files(self) -> None:
        self._language.forget_corpus()

    @classmethod
    def input_problems(cls, stages: Sequence[Self]) -> Iterator[str]:
        specs = [stage.spec for stage in stages]
        if unset := [spec.language for spec in specs if not spec.corpus.location]:
            yield (
                f"no corpus is named for {', '.join(unset)}; set `corpus` in {CONFIG_FILE}, or in "
                "the language's row"
            )
        absent: dict[str, list[str]] = {}
        for spec in (spec for spec in specs if spec.corpus.location):
            if not spec.corpus.files:
                parent, name = os.path.split(spec.corpus.location)
                place = parent if name == spec.language else spec.corpus.location
                absent.setdefault(place, []).append(spec.language)
            elif fault := _corpus_fault(spec):
                yield f"the corpus of {spec.language} at {spec.corpus.location} {fault}"
        for place, languages in absent.items():
            yield (
                f"there is no corpus for {', '.join(languages)} at {place}; put it there, change "
                "`corpus`, or remove the rows"
            )


def _corpus_fault(spec: ShardSpec) -> str | None:
    if not spec.corpus.files_for("train"):
        found = ", ".join(f"{file.name} ({file.role})" for file in spec.corpus.files[:5])
        return (
            f"has no file to train on, only {found}; docs/data.md lists the formats and names "
            "that are read"
        )
    used = {file.name for file in spec.corpus.files_for("train", "validation")}
    if lost := sorted(spec.identity["corpus"].keys() - used):
        return (
            f"has lost {len(lost)} files that a training began with, such as {lost[0]}; "
            "restore them"
        )
    return None


def text_identity(campaign: Campaign, language: Language) -> Identity:
    """Gives the identity of a language's shards: its text settings, the seed and its files.

    Files count by name and size, so their times and their location may change.
    """
    code = language.row.language
    used = language.corpus.files_for("train", "validation")
    files = {file.name: file.stored_bytes for file in used}
    for training in campaign.started.values():
        trained_on = training.texts.get(code, {}).get("corpus", {})
        if trained_on and files.items() <= trained_on.items():
            # Some or all of the files have been purged since, which changes nothing.
            files = trained_on
    if not files and (record := Record.read(campaign.results.text(code))):
        files = record.identity["corpus"]
    settings = identity_values(language.settings, without={"max_malformed_share"}, drops_unset=True)
    return {**settings, "seed": campaign.config.seed, "corpus": files}
