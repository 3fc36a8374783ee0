"""What a job is told. The controller writes a spec as JSON, and the worker reads nothing else."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from manyt5.campaign.corpus import Corpus
from manyt5.campaign.errors import UserError
from manyt5.campaign.files import FORMAT_VERSION, read_json, write_json
from manyt5.campaign.given_tokenizer import GivenTokenizer
from manyt5.campaign.hardware import Hardware
from manyt5.campaign.later_settings import EvaluationSettings, TuningSettings
from manyt5.campaign.paths import MANIFEST, Results
from manyt5.campaign.records import Identity, Record, fingerprint
from manyt5.campaign.settings import ModelSettings, TextSettings, TrainingSettings
from manyt5.campaign.shares import Mix
from manyt5.campaign.tasks import Task
from manyt5.campaign.values import Strict
from manyt5.recipe.layout import Layout

# SentencePiece's result depends on its thread count, so that is fixed whatever the machine.
TOKENIZER_THREADS = 8
RANK_RULES = ("train", "finetune", "ner", "pilot")


class _Spec(Strict):
    results_root: Path
    identity: Identity

    @property
    def results(self) -> Results:
        return Results(self.results_root)

    @property
    def folder(self) -> Path:
        raise NotImplementedError

    @property
    def wildcards(self) -> dict[str, str]:
        return {key: value for key, value in self if key in ("model", "language") and value}

    @property
    def label(self) -> str:
        return ".".join(self.wildcards.values())

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.identity)

    def file_content(self) -> bytes:
        """Gives the spec as JSON, with what a release needs that cannot read its other fields."""
        header = {
            "format_version": FORMAT_VERSION,
            "folder": self.folder.relative_to(self.results_root).as_posix(),
        }
        return json.dumps(header | self.model_dump(mode="json")).encode()

    def finished_manifest(self) -> dict[str, Any] | None:
        """The manifest, if the job's work is on disk and whole."""
        record = Record.read(self.folder)
        if record and record.identity == self.identity and record.outputs_are_whole(self.folder):
            return record.manifest
        return None

    def publish_if_finished(self) -> bool:
        """Put back the declared output of finished work."""
        manifest = self.finished_manifest()
        if manifest:
            write_json(self.folder / MANIFEST, manifest)
        return manifest is not None


class FetchSpec(_Spec):
    rule: Literal["fetch"] = "fetch"
    model: str
    repository: str
    revision: str | None

    @property
    def folder(self) -> Path:
        return self.results.pretrained(self.model)


class ShardSpec(_Spec):
    rule: Literal["shard"] = "shard"
    language: str
    corpus: Corpus
    settings: TextSettings
    seed: int
    stated_characters: int | None

    @property
    def folder(self) -> Path:
        return self.results.text(self.language)


class TokenizerSpec(_Spec):
    rule: Literal["tokenizer"] = "tokenizer"
    model: str
    text_fingerprints: dict[str, str]
    vocab_size: int
    sentinels: int
    sample_characters: int
    mix: Mix
    given: GivenTokenizer | None

    @property
    def folder(self) -> Path:
        return self.results.tokenizer(self.model)


class TokenizeSpec(_Spec):
    rule: Literal["tokenize"] = "tokenize"
    model: str
    language: str
    text_fingerprint: str
    tokenizer_fingerprint: str
    raw_length: int
    # What the whole run reads, over all its languages; None if it needs all the text.
    run_tokens: int | None

    @property
    def folder(self) -> Path:
        return self.results.tokens(self.model, self.language)

    def finished_manifest(self) -> dict[str, Any] | None:
        manifest = super().finished_manifest()
        if not manifest or manifest["all_text_read"]:
            return manifest
        if self.run_tokens is None or self.raw_length > manifest["raw_length"]:
            return None
        return manifest if self.run_tokens <= manifest["run_tokens"] else None


class RankSpec(_Spec):
    """A job with one process for each device."""

    rule: str
    model: str
    seed: int
    hardware: Hardware
    site_name: str
    # What a user's DeepSpeed file holds beyond our settings.
    deepspeed_extras: dict[str, Any]
    # The first training at a site creates this file once it has saved a checkpoint.
    site_proof: Path | None
    retries_without_progress: int
    startup_timeout_seconds: float
    hang_timeout_seconds: float

    @property
    def proof_file(self) -> Path | None:
        """After an update of the cluster, the executor names another file than `site_proof`."""
        return self.site_proof and Path(os.environ.get("JOB_PROOF_FILE") or self.site_proof)


class TrainingSpec(RankSpec):
    settings: TrainingSettings
    built_in_defaults: dict[str, Any]

    @property
    def way_to_start_over(self) -> str:
        return f"run `manyt5 retrain {self.model}`"

    def own_record(self) -> Record | None:
        record = Record.read(self.folder)
        if record and record.identity != self.identity:
            raise UserError(
                f"{self.folder} holds a training with other settings than this job's; "
                "run snakemake again, which names them"
            )
        return record


class TrainSpec(TrainingSpec):
    rule: Literal["train"] = "train"
    settings: ModelSettings
    tokenizer_fingerprint: str
    token_fingerprints: dict[str, str]
    first_weights: Path | None
    pilot_folder: Path

    @property
    def folder(self) -> Path:
        return self.results.train(self.model)

    def finished_manifest(self) -> dict[str, Any] | None:
        manifest, steps = super().finished_manifest(), self.settings.extend_to_steps
        return None if manifest and steps and manifest["steps"] < steps else manifest


class FinetuneSpec(TrainingSpec):
    """With a language, it is the fine-tune behind a model's score for named entities."""

    rule: Literal["finetune", "ner"]
    language: str | None
    settings: TuningSettings
    base_name: str
    base_folder: Path
    tasks: dict[str, Task]

    @property
    def folder(self) -> Path:
        if self.language:
            return self.results.ner(self.model, self.language)
        return self.results.train(self.model)

    @property
    def way_to_start_over(self) -> str:
        if self.language:
            return f"delete {self.folder} (the settings are under evaluation.ner_settings)"
        return super().way_to_start_over


class PilotSpec(RankSpec):
    rule: Literal["pilot"] = "pilot"
    settings: ModelSettings
    # The model's own, which may have more devices than the pilot.
    layout: Layout
    pilot_folder: Path
    seconds_allowed: float

    @property
    def folder(self) -> Path:
        return self.pilot_folder


class ExportSpec(_Spec):
    rule: Literal["export"] = "export"
    model: str
    language_names: dict[str, str]
    # Set to export one checkpoint, beside the finished model's export.
    step: int | None = None
    # An export of an earlier step was made before the run was extended.
    least_step: int = 0
    # Where a fine-tune's base is now, if it may have moved.
    base_folder: Path | None = None

    @property
    def folder(self) -> Path:
        final = self.results.export(self.model)
        return final if self.step is None else final.with_name(f"hf-step-{self.step}")

    def finished_manifest(self) -> dict[str, Any] | None:
        manifest = super().finished_manifest()
        return manifest if manifest and manifest["step"] >= self.least_step else None


class EvaluateSpec(_Spec):
    rule: Literal["evaluate"] = "evaluate"
    model: str
    model_name: str
    model_folder: Path
    settings: EvaluationSettings
    # By language.
    text_fingerprints: dict[str, str]
    minimal_pairs: dict[str, Path]
    # The folders and fingerprints of the fine-tunes whose manifests hold scores.
    finetunes: dict[Path, str]
    # By task and language, why there is no score.
    no_data: dict[str, dict[str, str]]

    @property
    def folder(self) -> Path:
        return self.results.evaluation(self.model)

    def finished_manifest(self) -> dict[str, Any] | None:
        return super().finished_manifest() if self.results.scores(self.model).exists() else None


CpuSpec = FetchSpec | ShardSpec | TokenizerSpec | TokenizeSpec | ExportSpec | EvaluateSpec
Spec = CpuSpec | TrainSpec | FinetuneSpec | PilotSpec
AnySpec = Spec | RankSpec


@cache
def _any_spec() -> TypeAdapter[Spec]:
    return TypeAdapter[Spec](Annotated[Spec, Field(discriminator="rule")])


def read_spec(path: Path) -> Spec:
    """Reads all of a spec, which only the release that wrote it is sure to be able to do."""
    content = read_json(path, unstated_version=1)
    if content is None:
        raise UserError(f"the job's spec {path} is gone; run snakemake again")
    fields = {key: content[key] for key in content.keys() - {"format_version", "folder"}}
    try:
        return _any_spec().validate_python(fields)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise UserError(
            f"{path} was written by another release of manyt5, and differs in {key or 'its rule'}; "
            "run snakemake again, which writes it anew"
        ) from None
