"""This module says which test files a language's text is, or was, decontaminated against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from manyt5.files.values import Strict

if TYPE_CHECKING:
    from manyt5.stages.graph import Graph

# This key of the shards' identity has each test file's size, by its name.
AGAINST = "decontaminated_against"


class TestFile(Strict):
    task: str
    path: Path

    @property
    def name(self) -> str:
        """Gives a name that stays when the task's folder moves."""
        return f"{self.task}/{self.path.name}"


def find_test_files(graph: Graph, language: str) -> list[TestFile]:
    tasks = graph.evaluation_tasks.items()
    return [TestFile(task=name, path=p) for name, task in tasks for p in task.test_files(language)]


def sizes_of(files: Iterable[TestFile]) -> dict[str, int]:
    sizes = Counter[str]()
    for file in files:
        sizes[file.name] += file.path.stat().st_size
    return dict(sizes)


def decontaminated(
    graph: Graph, model: str, task: str, languages: Iterable[str]
) -> dict[str, bool]:
    """Tells for each language whether a model's text was cleared of a task's present test files.

    A language is left out if it was not to be decontaminated, or if the task has no such files.
    """
    texts = graph.identities.training(model)["text"] if model in graph.campaign.models else {}
    answers = {}
    for code in (code for code in languages if AGAINST in texts.get(code, {})):
        if sizes := sizes_of(file for file in find_test_files(graph, code) if file.task == task):
            answers[code] = sizes.items() <= texts[code][AGAINST].items()
    return answers
