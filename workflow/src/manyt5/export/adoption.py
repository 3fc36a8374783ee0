"""The adopt stage's work gives a model its own copy of a relative's finished training."""

import shutil
from pathlib import Path

from manyt5.files.errors import UserError
from manyt5.files.storage import link_or_copy
from manyt5.results.checkpoint_folders import CheckpointFolders
from manyt5.results.cleaned import cleaned
from manyt5.results.paths import (
    CHECKPOINTS,
    CLEANED,
    MANIFEST,
    METRICS,
    PROGRESS,
    RECORD,
    TOKENIZER_MODEL,
)
from manyt5.results.records import Manifest, Outcome, Record
from manyt5.results.trainings import ExportState, TrainingRecord, started_training
from manyt5.stages.adopt import AdoptSpec


def adopt(spec: AdoptSpec, cores: int) -> Outcome:
    results, giver = spec.results, spec.giver
    record = started_training(results, giver)
    if not record or not record.manifest or record.identity != spec.identity["training"]:
        raise UserError(
            f"the training of {giver} has changed since this job was planned; run snakemake again"
        )
    note = {
        "adopted_from": giver,
        "adopted_steps": record.state.run.steps,
        "tokens_holder": record.holder(giver),
    }
    record = record.model_copy(update={"state": record.state.model_copy(update=note)})
    # A cleaned training has its curves and milestones, but only its export has its last weights.
    is_cleaned = cleaned(results.train(giver)) is not None
    has_checkpoints, drafts = CheckpointFolders(results.train(giver)).steps(), {}
    shutil.rmtree(spec.folder / "draft", ignore_errors=True)
    if is_cleaned or not has_checkpoints:
        drafts[results.export(spec.model)] = draft = spec.folder / "draft/hf"
        _copy_export(results.export(giver), draft, record)
    if is_cleaned or has_checkpoints:
        drafts[results.train(spec.model)] = draft = spec.folder / "draft/train"
        _copy_training(results.train(giver), draft, record)
    if started_training(results, spec.model):
        raise UserError(
            f"{spec.model} has started a training of its own meanwhile; run snakemake again"
        )
    for target, draft in drafts.items():
        if target.exists():
            # Without a record, it has only the lock or the failure of a job that never began.
            shutil.rmtree(spec.folder / "replaced", ignore_errors=True)
            target.rename(spec.folder / "replaced")
        draft.rename(target)
    (spec.folder / "draft").rmdir()
    return Outcome(f"took over the training of {giver}, which has the same settings", Manifest())


def _copy_training(source: Path, draft: Path, record: TrainingRecord) -> None:
    """Leaves the attempts out, since their hours were spent by the giver."""
    draft.mkdir(parents=True)
    if (source / CHECKPOINTS).exists():
        shutil.copytree(source / CHECKPOINTS, draft / CHECKPOINTS, copy_function=link_or_copy)
    for name in (METRICS, PROGRESS, TOKENIZER_MODEL, MANIFEST, CLEANED):
        if (source / name).exists():
            shutil.copyfile(source / name, draft / name)
    record.write(draft)


def _copy_export(source: Path, draft: Path, training: TrainingRecord) -> None:
    """An export is copied and not linked, since users edit its files."""
    export = Record.read(source)
    if not export or not export.manifest:
        raise UserError(
            f"{source / RECORD} is gone, and so are the checkpoints; run snakemake again"
        )
    shutil.copytree(
        source, draft, ignore=shutil.ignore_patterns(".*"), copy_function=shutil.copyfile
    )
    export.model_copy(update={"state": ExportState(training=training)}).write(draft)
