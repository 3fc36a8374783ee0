"""One rank's part in a training, from its checkpoints to its last step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from manyt5.campaign.checkpoint_folders import CheckpointFolders
from manyt5.campaign.errors import UserError
from manyt5.campaign.history import read_attempts, read_metrics
from manyt5.campaign.progress import say
from manyt5.campaign.runs import Run
from manyt5.campaign.specs import RankSpec, TrainingSpec
from manyt5.recipe.layout import Layout
from manyt5.recipe.memory import Workload
from manyt5.training.building import Builder
from manyt5.training.checkpoints import Checkpoints
from manyt5.training.course import Course
from manyt5.training.engine import Engine
from manyt5.training.feeding import Feeder
from manyt5.training.journal import Journal
from manyt5.training.kernels import fused_attention_fault
from manyt5.training.loop import Trainer
from manyt5.training.ranks import Ranks


@dataclass(frozen=True)
class Session:
    spec: RankSpec
    ranks: Ranks
    stop_is_requested: Callable[[], bool]
    heartbeat: Callable[[], None]
    started_at: float

    def say(self, line: str) -> None:
        if self.ranks.is_first:
            say(f"{self.spec.rule} {self.spec.label}: {line}")

    def warn(self, line: str) -> None:
        self.say(f"warning: {line}")

    def builder(self, layout: Layout, work: Workload) -> Builder:
        """With the math kernel in place of fused attention, if that is wrong on any device."""
        if self.ranks.world_size != layout.devices:
            raise UserError(
                f"the job has {self.ranks.world_size} ranks, but was planned for {layout.devices}; "
                "set `nodes` in the config, and not through Snakemake's resources"
            )
        if layout.attention == "fused":
            own_work = work.per_device(layout.tensor_parallel)
            check = partial(fused_attention_fault, own_work, self.ranks.device, layout.compile)
            faults = self.ranks.gather(check)
            if fault := next(filter(None, faults), None):
                self.warn(f"{fault}; using the math kernel, which is slower")
                layout = replace(layout, attention="math")
        precision = "bf16" if work.bytes_per_value == 2 else "fp32"
        return Builder(layout, precision, self.ranks, self.heartbeat, self.spec.deepspeed_extras)


def train(
    session: Session,
    spec: TrainingSpec,
    run: Run,
    course: Course,
    new_engine: Callable[[bool], Engine],
) -> dict[str, Any] | None:
    """Trains on from the newest whole checkpoint; `new_engine` is told whether there is one.

    Gives the facts for the manifest, or None if it stopped on request.
    """
    ranks = session.ranks
    checkpoints = Checkpoints(spec.folder, ranks, session.warn, spec.way_to_start_over)
    newest = checkpoints.newest_whole()
    resumed_step = newest["step"] if newest else 0
    feeder, engine = Feeder(course.micro_batches, ranks.device), new_engine(bool(newest))
    if newest:
        # ZeRO creates the optimiser's state in the first update; all of it is then overwritten.
        engine.step(feeder.micro_batches(1), course.targets_in(1), rate=0.0)
        checkpoints.restore(engine, newest)
    journal = None
    if ranks.is_first:
        journal = Journal(spec, run, engine, course, resumed_step, session.started_at)
    trainer = Trainer(
        spec, run, ranks, engine, course, feeder, checkpoints, journal, session.stop_is_requested
    )
    step = trainer.train(resumed_step)
    is_finished = step == run.steps or trainer.has_stalled
    if trainer.has_stalled:
        session.say(f"stopping early at step {step:,}: the validation loss no longer falls")
    session.say("finished" if is_finished else f"stopped on request at step {step:,}")
    if journal:
        journal.close()
    engine.close()
    parameters = sum(size.numel() for size in engine.sizes.values())
    own = {**run.model_dump(), "steps": step, "parameters": parameters}
    own["input_tokens"] = course.input_tokens_until(step)
    # No rank leaves before the first is done: the launcher ends them all when one exits.
    return ranks.on_first(lambda: own | _logged_facts(spec, step) if is_finished else None)


def _logged_facts(spec: TrainingSpec, step: int) -> dict[str, Any]:
    final = {}
    for row in read_metrics(spec.folder):
        if row["step"] == step:
            final.update(row)
    attempts = read_attempts(spec.folder)
    return {
        "loss": final.get("loss"),
        "validation_loss": final.get("validation_loss"),
        "best_step": CheckpointFolders(spec.folder).best_step(),
        "world_size": attempts[-1].devices,
        "accelerator": attempts[-1].accelerator,
        "device_hours": sum(attempt.devices * attempt.seconds for attempt in attempts) / 3600,
    }
