"""This task scores named entities. The ner stage does the work, and its scores are copied here."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manyt5.results.records import Identity, finished_manifest
from manyt5.results.trainings import FinetuneManifest
from manyt5.settings.evaluation import EvaluationSettings
from manyt5.sources.entity_files import first_words
from manyt5.sources.tasks import Task
from manyt5.stages.evaluation_task import EvaluationTask, Found, Scores, TaskData
from manyt5.stages.ner import NerStage

if TYPE_CHECKING:
    from manyt5.stages.graph import Graph

_UNER = re.compile(r"([a-z]{2,3})_\w+(?=-ud-)|^([a-z]{2,3}(?:_[A-Z][a-z]{3})?)(?=[-_.])")
_SPLIT = re.compile(r"(?:^|[-_.])(train|dev|validation|test)(?=[-_.])")
# These codes of Wikipedia's mean something else in ISO 639, or nothing.
_WIKIPEDIA_CODES = {
    **{"als": "gsw", "no": "nb", "bh": "bho", "nrm": "nrf"},
    **{"zh-yue": "yue", "zh-min-nan": "nan", "zh-classical": "lzh"},
}
_TREEBANK_CODES = {
    **{"zh_gsd": "zh_Hant", "zh_pud": "zh_Hant", "zh_gsdsimp": "zh_Hans"},
    **{"sr_set": "sr_Latn", "nno_norne": "nn", "nob_norne": "nb"},
}


class NamedEntities(EvaluationTask):
    name = "ner"
    title = "Named entities, after fine-tuning"
    file_patterns = ("*.iob2", "*.parquet")
    is_always_reported = True
    saves_scores = False

    @cached_property
    def _files(self) -> dict[str, dict[str, dict[str, list[Path]]]]:
        """Gives the files by format, code and split."""
        files: dict[str, dict[str, dict[str, list[Path]]]] = {".iob2": {}, ".parquet": {}}
        for path in self.folder.files:
            code = _WIKIPEDIA_CODES.get(path.parent.name, path.parent.name)
            if path.suffix == ".iob2" and (named := _UNER.match(path.name)):
                code = _TREEBANK_CODES.get(named[0], named[1] or named[2])
            if split := _SPLIT.search(path.name):
                splits = files[path.suffix].setdefault(code, {})
                splits.setdefault(split[1].replace("dev", "validation"), []).append(path)
        return files

    def files_of(self, language: str) -> Task | str:
        """Gives Universal NER's files if complete, else WikiANN's, else the reason for neither."""
        why = None
        for by_code in self._files.values():
            codes = self.folder.codes_for(language, by_code, partial(self._sample, by_code))
            train, validation, test = (
                [path for code in codes for path in by_code[code].get(split, [])]
                for split in ("train", "validation", "test")
            )
            if train and test:
                return Task(train=train, validation=validation, test=test)
            if codes:
                why = f"no {'test' if train else 'train'} split"
        return why or self.folder.why_none(language)

    @cached_property
    def _first_words(self) -> Callable[[Path], str]:
        return cache(first_words)

    def _sample(self, by_code: Mapping[str, dict[str, list[Path]]], code: str) -> str:
        # The test split is the one that is scored, and is small.
        splits = by_code[code]
        return self._first_words((splits.get("test") or next(iter(splits.values())))[0])

    def find(self, graph: Graph, model: str, language: str) -> Found | str:
        if isinstance(files := self.files_of(language), str):
            return files
        stage = graph.get(NerStage, model, language, task=files)
        return Found(TaskData(version=stage.spec.fingerprint, path=stage.spec.folder), [stage])

    def forward_passes(self, data: TaskData) -> tuple[float, int, int]:
        return 0, 1, 1

    @classmethod
    def score(
        cls, data: TaskData, model: Callable[[], Any], settings: EvaluationSettings
    ) -> Scores:
        (scores,) = (
            finished_manifest(FinetuneManifest, data.path, data.version).scores[cls.name].values()
        )
        return dict(scores)

    def identity(self, data: Mapping[str, TaskData]) -> Identity:
        """Gives the task's part of the evaluation's identity, as a list like the first release."""
        return {self.name: [each.version for each in data.values()]}


TASK = NamedEntities
