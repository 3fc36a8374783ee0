"""The first release's benchmarks gave the whole spec to each part of a training.

These classes take those arguments, and build today's parts from them.
"""

from collections.abc import Callable
from dataclasses import dataclass

from manyt5.recipe.layout import Layout
from manyt5.recipe.memory import Workload
from manyt5.results.trainings import Run
from manyt5.stages.spec import RankSpec
from manyt5.stages.training_stage import TrainingSpec
from manyt5.training import trainer
from manyt5.training.attempt import open_log
from manyt5.training.building import Builder, checked_builder
from manyt5.training.context import RankContext
from manyt5.training.engine import Engine
from manyt5.training.feeding import Feeder, TrainingData
from manyt5.training.ranks import Ranks
from manyt5.training.run_log import RunLog
from manyt5.training.saves.checkpoints import Checkpoints
from manyt5.training.start import setup_of


@dataclass(frozen=True)
class Session:
    spec: RankSpec
    ranks: Ranks
    stop_is_requested: Callable[[], bool]
    heartbeat: Callable[[], None]
    started_at: float

    def builder(self, layout: Layout, work: Workload) -> Builder:
        context = RankContext(
            self.spec.title, self.ranks, self.stop_is_requested, self.heartbeat, self.started_at
        )
        return checked_builder(context, layout, work, self.spec.deepspeed_extras)


def Journal(
    spec: TrainingSpec,
    run: Run,
    engine: Engine,
    course: TrainingData,
    resumed_step: int,
    started_at: float,
) -> RunLog:
    first_rank = Ranks(0, engine.layout.devices, next(engine.model.parameters()).device)
    context = RankContext(spec.title, first_rank, lambda: False, lambda: None, started_at)
    return open_log(context, setup_of(spec), run, engine, course, resumed_step)


class Trainer(trainer.Trainer):
    def __init__(
        self,
        spec: TrainingSpec,
        run: Run,
        ranks: Ranks,
        engine: Engine,
        course: TrainingData,
        feeder: Feeder,
        checkpoints: Checkpoints,
        journal: RunLog | None,
        stop_is_requested: Callable[[], bool],
    ) -> None:
        parts = (ranks, engine, course, feeder, checkpoints, journal, stop_is_requested)
        super().__init__(spec.settings, run, spec.seed, *parts, setup_of(spec).proof)
        self.spec, self.course, self.journal = spec, course, journal
