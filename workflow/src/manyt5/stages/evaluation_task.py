"""An evaluation task says where its data is, what scoring it costs, and how it scores.

Each module in `manyt5.evaluation.tasks` has one, as `TASK`. The controller imports these modules
too, so they must not import torch; the model comes to `score` already loaded.
"""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from manyt5.files.values import Strict
from manyt5.results.records import Identity
from manyt5.settings.evaluation import EvaluationSettings
from manyt5.stages.stage import AnyStage

if TYPE_CHECKING:
    from manyt5.campaign.campaign import Campaign
    from manyt5.stages.graph import Graph

_PACKAGE = "manyt5.evaluation.tasks"
# These are the scores, or the reason why there are none.
Scores = dict[str, Any] | str


class TaskData(Strict):
    """This is what a task has found for one model and language. It goes into the job's spec."""

    # This is any JSON value. The score is worked out again when it changes, or the model does.
    version: Any
    path: Path


@dataclass(frozen=True)
class Found:
    """A task gives this when it has found data on which to score a model in a language."""

    data: TaskData
    # These stages have to finish before the data can be scored.
    upstream: Sequence[AnyStage] = ()


class EvaluationTask(ABC):
    # This is the key in scores.json, and the setting under `evaluation` if the task has a folder.
    name: ClassVar[str]
    # This is the task's heading in the model card.
    title: ClassVar[str]
    # These are the files to look for, at any depth in the folder that the setting names.
    file_patterns: ClassVar[tuple[str, ...]] = ()
    # The first release's tasks report "no data" even if their setting is unset. Any other task is
    # left out then, so that adding it does not have finished models scored again.
    is_always_reported: ClassVar[bool] = False
    # A score is saved as soon as it is known, unless it is only copied from another stage.
    saves_scores: ClassVar[bool] = True

    def __init__(self, campaign: Campaign) -> None:
        self.settings = campaign.config.evaluation
        self.folder = campaign.evaluation_folder(self.name, self.file_patterns)

    @property
    def is_active(self) -> bool:
        return self.is_always_reported or getattr(self.settings, self.name, True) is not None

    @abstractmethod
    def find(self, graph: Graph, model: str, language: str) -> Found | str:
        """Gives the data on which to score a model in a language, or says why there is none."""

    @abstractmethod
    def forward_passes(self, data: TaskData) -> tuple[float, int, int]:
        """Estimates the number of examples in the data, and the tokens of an input and a target."""

    @classmethod
    @abstractmethod
    def score(
        cls, data: TaskData, model: Callable[[], Any], settings: EvaluationSettings
    ) -> Scores:
        """Scores the model on the data, or says why it cannot.

        This runs in the job. `model()` loads the model as a `BlankFiller`, and only once.
        """

    def identity(self, data: Mapping[str, TaskData]) -> Identity:
        """Gives the task's part of the evaluation's identity, from its data by language."""
        return {self.name: {language: each.version for language, each in data.items()}}


@cache
def evaluation_tasks() -> dict[str, type[EvaluationTask]]:
    """Gives every task by its name, in the alphabetical order of the modules."""
    modules = sorted(each.name for each in pkgutil.iter_modules(import_module(_PACKAGE).__path__))
    tasks = (import_module(f"{_PACKAGE}.{module}").TASK for module in modules)
    return {task.name: task for task in tasks}
