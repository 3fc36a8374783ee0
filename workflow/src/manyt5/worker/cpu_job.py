"""This module runs a CPU stage's work, between starting its record and writing its manifest."""

import shutil

from manyt5.campaign.hardware import usable_cores
from manyt5.files.errors import UserError
from manyt5.files.progress import say
from manyt5.results.failures import CANCELLED_CAUSE
from manyt5.results.paths import (
    CANCELLED,
    LOCK,
    MANIFEST,
    RECORD,
)
from manyt5.results.records import Outcome, Record
from manyt5.results.trainings import started_trainings
from manyt5.stages.spec import CpuSpec
from manyt5.worker.locks import stage_lock


def run_cpu_stage(spec: CpuSpec, cores: int) -> int:
    with stage_lock(spec):
        if spec.publish_if_finished():
            return 0
        if (spec.folder / CANCELLED).exists():
            raise UserError(CANCELLED_CAUSE)
        record = _begin(spec)
        outcome: Outcome = spec.load_work()(spec, min(cores, usable_cores()))
        record.finish(spec.folder, outcome)
    for line in [*(f"warning: {warning}" for warning in outcome.warnings), outcome.summary]:
        say(f"{spec.title}: {line}")
    return 0


def _begin(spec: CpuSpec) -> Record:
    earlier = Record.read(spec.folder)
    if earlier and earlier.identity != spec.identity:
        _refuse_to_disturb_a_training(spec, earlier)
        kept = [LOCK, RECORD, *spec.reusable_files(earlier)]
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
    """Refuses to redo a result that a training still depends on.

    The controller checks this too, but a queued training may have started since.
    """
    for model, training in started_trainings(spec.results):
        if spec.would_disturb(earlier, model, training):
            raise UserError(
                f"{spec.folder} belongs to the training of {model}, and stays as it is; "
                "run snakemake again, which names the setting that changed"
            )
