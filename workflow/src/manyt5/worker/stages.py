"""Runs a CPU stage between its record's beginning and its manifest."""

import shutil

from manyt5.campaign.errors import UserError
from manyt5.campaign.failures import CANCELLED_CAUSE
from manyt5.campaign.hardware import usable_cores
from manyt5.campaign.paths import (
    CANCELLED,
    LOCK,
    MANIFEST,
    RECORD,
    SCORE_PARTS,
    SHARD_FILES,
    UNIT_NOTES,
)
from manyt5.campaign.progress import say
from manyt5.campaign.records import Outcome, Record, started_trainings
from manyt5.campaign.specs import (
    CpuSpec,
    EvaluateSpec,
    ExportSpec,
    FetchSpec,
    ShardSpec,
    TokenizerSpec,
    TokenizeSpec,
)
from manyt5.worker.locks import stage_lock


def run_cpu_stage(spec: CpuSpec, cores: int) -> int:
    with stage_lock(spec):
        if spec.publish_if_finished():
            return 0
        if (spec.folder / CANCELLED).exists():
            raise UserError(CANCELLED_CAUSE)
        record = _begin(spec)
        outcome = _work(spec, min(cores, usable_cores()))
        record.finish(spec.folder, outcome)
    for line in [*(f"warning: {warning}" for warning in outcome.warnings), outcome.summary]:
        say(f"{spec.rule} {spec.label}: {line}")
    return 0


def _begin(spec: CpuSpec) -> Record:
    earlier = Record.read(spec.folder)
    if earlier and earlier.identity != spec.identity:
        _refuse_to_disturb_a_training(spec, earlier)
        kept = [LOCK, RECORD, SCORE_PARTS]
        if (
            isinstance(spec, ShardSpec)
            and earlier.identity | {"corpus": spec.identity["corpus"]} == spec.identity
        ):
            # Only files have changed, and each finished shard's note says which it was made of.
            kept += [SHARD_FILES, UNIT_NOTES]
        # A blank record first, so that a kill here cannot make old files look like new ones.
        Record(identity={}).write(spec.folder)
        for path in spec.folder.iterdir():
            if not any(map(path.match, kept)):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    (spec.folder / MANIFEST).unlink(missing_ok=True)
    record = Record(identity=spec.identity)
    record.write(spec.folder)
    return record


def _refuse_to_disturb_a_training(spec: CpuSpec, earlier: Record) -> None:
    """The controller checks this too, but a queued training may have started since."""
    for model, training in started_trainings(spec.results):
        if isinstance(spec, ShardSpec):
            is_its_data = training.texts.get(spec.language) == earlier.identity
        else:
            is_its_data = model == spec.model and bool(earlier.manifest)
        if is_its_data and (not training.manifest or isinstance(spec, ExportSpec)):
            raise UserError(
                f"{spec.folder} belongs to the training of {model}, and stays as it is; "
                "run snakemake again, which names the setting that changed"
            )


def _work(spec: CpuSpec, cores: int) -> Outcome:
    # Each stage loads only its own libraries.
    if isinstance(spec, FetchSpec):
        from manyt5.data.fetching import fetch

        return fetch(spec)
    if isinstance(spec, ShardSpec):
        from manyt5.data.sharding import shard

        return shard(spec, cores)
    if isinstance(spec, TokenizerSpec):
        from manyt5.data.tokenizer import make_tokenizer

        return make_tokenizer(spec)
    if isinstance(spec, TokenizeSpec):
        from manyt5.data.tokenizing import tokenize

        return tokenize(spec, cores)
    if isinstance(spec, EvaluateSpec):
        from manyt5.release.evaluation import evaluate

        return evaluate(spec, cores)
    from manyt5.release.export import export

    return export(spec, cores)
