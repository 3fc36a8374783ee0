"""What a job is told. The controller writes a spec as JSON, and the worker reads nothing else."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from manyt5.campaign.corpus import Corpus
from manyt5.campaign.files import write_json
from manyt5.campaign.hardware import Hardware
from manyt5.campaign.paths import MANIFEST, Results
from manyt5.campaign.records import Identity, Record, fingerprint
from manyt5.campaign.settings import ModelSettings, Sampling, TextSettings
from manyt5.campaign.values import Strict

# SentencePiece's result depends on its thread count, so that is fixed whatever the machine.
TOKENIZER_THREADS = 8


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
        return {key: value for key, value in self if key in ("model", "language")}

    @property
    def label(self) -> str:
        return ".".join(self.wildcards.values())

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.identity)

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
    sampling: Sampling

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


class TrainSpec(_Spec):
    rule: Literal["train"] = "train"
    model: str
    settings: ModelSettings
    built_in_defaults: dict[str, Any]
    seed: int
    tokenizer_fingerprint: str
    token_fingerprints: dict[str, str]
    hardware: Hardware
    site_name: str
    # The first training at a site creates this file once it has saved a checkpoint.
    site_proof: Path | None
    retries_without_progress: int
    startup_timeout_seconds: float
    hang_timeout_seconds: float

    @property
    def folder(self) -> Path:
        return self.results.train(self.model)


class ExportSpec(_Spec):
    rule: Literal["export"] = "export"
    model: str
    language_names: dict[str, str]
    # Set to export one checkpoint, beside the finished model's export.
    step: int | None = None

    @property
    def folder(self) -> Path:
        final = self.results.export(self.model)
        return final if self.step is None else final.with_name(f"hf-step-{self.step}")


Spec = ShardSpec | TokenizerSpec | TokenizeSpec | TrainSpec | ExportSpec


def read_spec(path: Path) -> Spec:
    adapter = TypeAdapter[Spec](Annotated[Spec, Field(discriminator="rule")])
    return adapter.validate_json(path.read_bytes())
