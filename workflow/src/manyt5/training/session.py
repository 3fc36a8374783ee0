"""One rank's life, from joining the others to the run's manifest."""

import math
from collections.abc import Callable
from functools import partial

import torch

from manyt5.campaign.checkpoint_folders import CheckpointFolders
from manyt5.campaign.errors import UserError
from manyt5.campaign.history import read_attempts, read_metrics
from manyt5.campaign.progress import say
from manyt5.campaign.records import Outcome, Record
from manyt5.campaign.runs import Run
from manyt5.campaign.specs import TrainSpec
from manyt5.data.batches import Examples
from manyt5.model.initialisation import new_model
from manyt5.training.checkpoints import Checkpoints
from manyt5.training.engine import Engine
from manyt5.training.feeding import Feeder
from manyt5.training.journal import Journal
from manyt5.training.loop import Trainer
from manyt5.training.ranks import Ranks
from manyt5.training.start import Start, settle_run
from manyt5.training.validation import Validator


def run_training(
    spec: TrainSpec,
    ranks: Ranks,
    stop_is_requested: Callable[[], bool],
    heartbeat: Callable[[], None],
    started_at: float,
) -> bool:
    """Trains on from the newest whole checkpoint. False if it stopped on request."""

    def warn(line: str) -> None:
        if ranks.is_first:
            say(f"train {spec.model}: warning: {line}")

    start = ranks.on_first(partial(settle_run, spec))
    run, layout, settings = start.run, start.layout, spec.settings
    if ranks.world_size != layout.devices:
        raise UserError(
            f"the job has {ranks.world_size} ranks, but was planned for {layout.devices}; "
            "set `nodes` in the config, and not through Snakemake's resources"
        )
    checkpoints = Checkpoints(spec.folder, ranks, warn)
    newest = checkpoints.newest_whole()
    resumed_step = newest["step"] if newest else 0
    examples = Examples(start.stores, run.shares, settings.spans, run.vocab_size, spec.seed)
    feeder = Feeder(examples, layout, ranks)
    engine = _new_engine(spec, start, ranks, heartbeat)
    if newest:
        # ZeRO creates the optimiser's state in the first update; all of it is then overwritten.
        engine.step(feeder.micro_batches(1), learning_rate=0.0)
        checkpoints.restore(engine, newest)

    validator = Validator(
        examples,
        settings.validation_sequences,
        layout.sequences_per_device,
        run.vocab_size - settings.spans.sentinels,
        ranks,
    )
    journal = Journal(spec, run, layout, resumed_step, started_at) if ranks.is_first else None
    losses = ranks.on_first(checkpoints.folders.validation_losses)
    trainer = Trainer(
        spec, run, ranks, engine, feeder, validator, checkpoints, journal, stop_is_requested
    )
    trainer.best_validation_loss = min(losses.values(), default=math.inf)
    step = trainer.train(resumed_step)
    if journal:
        journal.say("finished" if step == run.steps else f"stopped on request at step {step:,}")
        journal.close()
    # No rank leaves before the first is done: the launcher ends them all when one exits.
    ranks.on_first(lambda: _finish(spec, run) if step == run.steps else None)
    return step == run.steps


def _new_engine(
    spec: TrainSpec, start: Start, ranks: Ranks, heartbeat: Callable[[], None]
) -> Engine:
    model = new_model(
        spec.settings.model,
        start.run.vocab_size,
        spec.seed,
        spec.settings.z_loss,
        start.layout.activation_checkpointing,
        torch.bfloat16 if start.run.precision == "bf16" else torch.float32,
    )
    return Engine(model, spec.settings, start.layout, ranks.device, heartbeat)


def _finish(spec: TrainSpec, run: Run) -> None:
    final = {}
    for row in read_metrics(spec.folder):
        if row["step"] == run.steps:
            final.update(row)
    attempts = read_attempts(spec.folder)
    facts = {
        **run.model_dump(),
        "parameters": spec.settings.model.parameters(run.vocab_size),
        "input_tokens": run.steps * run.sequences_per_step * spec.settings.input_length,
        "loss": final.get("loss"),
        "validation_loss": final.get("validation_loss"),
        "best_step": CheckpointFolders(spec.folder).best_step(),
        "world_size": attempts[-1].devices,
        "accelerator": attempts[-1].accelerator,
        "device_hours": sum(attempt.devices * attempt.seconds for attempt in attempts) / 3600,
    }
    record = Record.read(spec.folder)
    assert record is not None
    # No outputs are listed: a finished training stays finished, whatever is purged.
    record.finish(spec.folder, Outcome(summary="", facts=facts, outputs=[]))
