"""This module has what all fine-tunes share, whether they make a model or only a score."""

from __future__ import annotations

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from manyt5.campaign.finetunes import Finetune
from manyt5.campaign.identity_values import identity_values
from manyt5.forecast.finetuning import ExampleCounts, assumed_examples, forecast_finetune
from manyt5.forecast.run import FinetuneForecast, SavedProgress
from manyt5.results.records import Identity, Record
from manyt5.results.trainings import FinetuneManifest, FinetuneRecord, TrainingRecord, read_training
from manyt5.settings.finetuning import TuningSettings
from manyt5.settings.training import ExecutionSettings
from manyt5.sources.tasks import Task
from manyt5.stages.spec import rank_job_fields
from manyt5.stages.stage import ModelSource
from manyt5.stages.training_stage import TrainingSpec, TrainingStage

if TYPE_CHECKING:
    from manyt5.campaign.campaign import Campaign

# These settings may change under a fine-tune. All its others decide its weights.
_FREE_IN_A_FINETUNE = {
    *ExecutionSettings.model_fields,
    *("early_stopping_patience", "generation_examples", "skip_spikes", "divergence_patience"),
}


class TuningSpec(TrainingSpec):
    manifest_type = FinetuneManifest

    settings: TuningSettings
    base_name: str
    base_folder: Path
    tasks: dict[str, Task]


_Spec = TypeVar("_Spec", bound=TuningSpec, covariant=True)


class TuningStage(TrainingStage[_Spec, FinetuneManifest]):
    @abstractmethod
    def count_examples(self) -> ExampleCounts:
        """Reads the training files for the plan, as long as the job has not tokenized them."""

    def started_record(self) -> TrainingRecord | None:
        return None if self.damage() else read_training(self.spec.folder)

    def make_forecast(self) -> FinetuneForecast:
        spec, record, start = self.spec, self.started_record(), None
        progress = SavedProgress()
        if isinstance(record, FinetuneRecord) and record.identity == spec.identity:
            start = record.state
            steps = record.manifest.steps if record.manifest else self.steps_saved()
            progress = SavedProgress(steps, is_finished=record.manifest is not None)
        examples = start or assumed_examples(
            self.campaign, spec.base_name, spec.settings, self.count_examples()
        )
        return forecast_finetune(
            spec.label,
            spec.settings,
            spec.hardware,
            spec.tasks,
            examples,
            progress,
            self.graph.speeds,
        )


def tuning_fields(
    campaign: Campaign, finetune: Finetune, base: ModelSource, started: Record | None
) -> dict[str, Any]:
    """Gives the fields of a `TuningSpec` that follow from the fine-tune and its base."""
    return rank_job_fields(campaign) | {
        "identity": finetune_identity(finetune, base.identity, campaign.config.seed, started),
        "settings": finetune.settings,
        "deepspeed_extras": finetune.deepspeed_extras,
        "base_name": finetune.base,
        "base_folder": base.folder,
        "tasks": finetune.tasks,
    }


def finetune_identity(
    finetune: Finetune, base: Identity, seed: int, started: Record | None
) -> Identity:
    tasks = {name: _task_identity(task) for name, task in finetune.tasks.items()}
    for name, saved in started.identity.get("tasks", {}).items() if started else ():
        for split in ("train", "validation") if name in tasks else ():
            if tasks[name][split] and all(size is None for _, size in tasks[name][split]):
                tasks[name][split] = saved[split]  # The training has its own copy.
    recipe = identity_values(finetune.settings, without=_FREE_IN_A_FINETUNE, drops_unset=True)
    return {**recipe, **base, "seed": seed, "tasks": tasks}


def _task_identity(task: Task) -> Identity:
    """Gives a task's part of a fine-tune's identity.

    Files count by name and size, and the size of one that is gone is None.
    """
    identity = identity_values(task, drops_unset=True)
    for split in ("train", "validation", "test"):
        paths: list[Path] = getattr(task, split)
        identity[split] = [[p.name, p.stat().st_size if p.is_file() else None] for p in paths]
    return identity
