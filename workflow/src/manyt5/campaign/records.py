"""A stage's record: what it was started with, and what it made.

Snakemake may delete a declared output at any time, so the record is the truth, and the declared
`manifest.json` is only a copy of its last part.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from manyt5.campaign.errors import UserError
from manyt5.campaign.files import read_json, write_json
from manyt5.campaign.paths import MANIFEST, RECORD, Results

Identity = dict[str, Any]


def fingerprint(identity: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Outcome:
    """What a stage's work gives: the makings of its manifest, and files it no longer needs."""

    summary: str
    facts: Mapping[str, Any]
    outputs: Sequence[Path]
    warnings: Sequence[str] = ()
    scratch: Sequence[Path] = ()
    settled: Mapping[str, Any] = field(default_factory=dict)


class Record(BaseModel):
    identity: Identity
    # Whatever the stage settled at its first start and must find again.
    settled: dict[str, Any] = {}
    manifest: dict[str, Any] | None = None

    @classmethod
    def read(cls, folder: Path) -> "Record | None":
        content = read_json(folder / RECORD)
        return None if content is None else cls.model_validate(content)

    @property
    def texts(self) -> dict[str, Identity]:
        """The shards that a training reads. A fine-tune has none."""
        texts: dict[str, Identity] = self.identity.get("text", {})
        return texts

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, self.model_dump(mode="json"))

    def finish(self, folder: Path, outcome: Outcome) -> None:
        self.manifest = {
            "fingerprint": fingerprint(self.identity),
            **outcome.facts,
            "warnings": list(outcome.warnings),
            "outputs": {
                path.relative_to(folder).as_posix(): path.stat().st_size for path in outcome.outputs
            },
        }
        self.settled.update(outcome.settled)
        self.write(folder)
        for path in outcome.scratch:
            path.unlink(missing_ok=True)
        write_json(folder / MANIFEST, self.manifest)

    def reopen(self, folder: Path) -> None:
        self.manifest = None
        self.write(folder)
        (folder / MANIFEST).unlink(missing_ok=True)

    def outputs_are_whole(self, folder: Path) -> bool:
        try:
            return self.manifest is not None and all(
                (folder / name).stat().st_size == size
                for name, size in self.manifest["outputs"].items()
            )
        except FileNotFoundError:
            return False


def finish_started(folder: Path, outcome: Outcome) -> None:
    record = Record.read(folder)
    assert record is not None
    record.finish(folder, outcome)


def finished_manifest(folder: Path, expected_fingerprint: str) -> dict[str, Any]:
    """The manifest of an upstream stage, which must be the one that this job was planned on."""
    record = Record.read(folder)
    if not record or not record.manifest or not record.outputs_are_whole(folder):
        raise UserError(f"{folder} is missing or incomplete; run snakemake again to make it")
    if record.manifest["fingerprint"] != expected_fingerprint:
        raise UserError(f"{folder} was redone after this job was submitted; run snakemake again")
    return record.manifest


def started_training(results: Results, model: str) -> Record | None:
    """A training's record. The export keeps a copy, which outlives a purge of the checkpoints."""
    if record := Record.read(results.train(model)):
        return record
    export = Record.read(results.export(model))
    return Record.model_validate(export.settled["training"]) if export and export.manifest else None


def started_trainings(results: Results) -> Iterator[tuple[str, Record]]:
    for folder in sorted(results.models.glob("*")):
        if record := started_training(results, folder.name):
            yield folder.name, record
