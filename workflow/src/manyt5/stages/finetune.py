"""The finetune stage makes one of the models that the config lists under `finetunes`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from manyt5.files.delimited_files import MARKS_ARE_KEPT
from manyt5.files.errors import Problems, UserError
from manyt5.forecast.finetuning import ExampleCounts, count_pairs
from manyt5.results.trainings import FinetuneRecord, TrainingRecord
from manyt5.sources.pretrained import Pretrained
from manyt5.stages.fetch import outside_model
from manyt5.stages.tokenize_examples import ExamplesStage
from manyt5.stages.tuning_stage import TuningSpec, TuningStage, tuning_fields

if TYPE_CHECKING:
    from manyt5.campaign.campaign import Campaign
    from manyt5.stages.graph import Graph

# These models' tokenizers encode a target in another way than an input.
_TRANSLATION_MODELS = ("marian", "mbart", "m2m_100", "nllb-moe", "plbart", "fsmt")
_T5_S_SPECIAL_TOKEN = re.compile(r"</s>|<pad>|<extra_id_\d+>")


class FinetuneSpec(TuningSpec):
    folder_pattern = "models/{model}/train"
    work = "manyt5.finetuning.user_tasks:finetune_on_tasks"

    rule: Literal["finetune"] = "finetune"
    # The first release wrote this key.
    language: None = None


class FinetuneStage(TuningStage[FinetuneSpec]):
    """Fine-tune a model on the user's tasks, and score its answers."""

    spec_type = FinetuneSpec

    def __init__(self, graph: Graph, name: str) -> None:
        campaign, finetune = graph.campaign, graph.campaign.finetunes[name]
        self.place, listed = finetune.place, list(campaign.finetunes)
        if finetune.base in listed[listed.index(name) :]:
            raise UserError(f"{finetune.place}: its base is a fine-tune; list that one before it")
        if finetune.base in campaign.scored_models:
            self.base = graph.source_of(finetune.base)
        else:
            self.base = outside_model(graph, finetune.base, campaign.started.get(name))
        examples = graph.get(ExamplesStage, name, base=self.base)
        # A started fine-tune has its own copy of the examples.
        is_new = name not in campaign.started
        spec = FinetuneSpec(
            **tuning_fields(
                campaign, finetune, self.base, campaign.started.get(name), campaign.config.seed
            ),
            model=name,
            examples_fingerprint=examples.spec.fingerprint if is_new else None,
            built_in_defaults=campaign.built_in_defaults(name),
        )
        super().__init__(graph, spec, [*self.base.stages, *([examples] if is_new else [])])

    @classmethod
    def names(cls, campaign: Campaign) -> Iterable[str]:
        return campaign.finetunes

    def started_record(self) -> TrainingRecord | None:
        return self.campaign.started.get(self.spec.model)

    def count_examples(self) -> ExampleCounts:
        try:
            return count_pairs(self.spec.tasks, self.spec.settings)
        except UserError:
            if not isinstance(record := self.started_record(), FinetuneRecord):
                raise
            # Its files have changed since it started, and that conflict stops only this model.
            counts = {name: record.state.examples["train"].get(name, 1) for name in self.spec.tasks}
            return ExampleCounts(counts, record.state.mean_lengths)

    def differences_from_a_new_start(self) -> Iterator[str]:
        record = self.started_record()
        if isinstance(record, FinetuneRecord) and record.state.is_of_first_release:
            for difference in self._newer_readings(record.state.base_config.get("model_type", "")):
                yield (
                    f"{self.spec.model} keeps its examples as an earlier release read them. In a "
                    f"new fine-tune, {difference}; for that, {self.spec.way_to_start_over}"
                )

    def _newer_readings(self, model_type: str) -> Iterator[str]:
        if model_type in _TRANSLATION_MODELS:
            yield "the targets would be encoded in their own language"
        notes, has_special_tokens = list[str](), False
        for task in self.spec.tasks.values():
            with suppress(UserError):  # The training has its own copy, so the files may be gone.
                for pair in task.pairs([*task.train, *task.validation], notes):
                    has_special_tokens |= bool(_T5_S_SPECIAL_TOKEN.search(" ".join(pair)))
        if kept := [note for note in notes if MARKS_ARE_KEPT in note]:
            yield f"{kept[0].partition(MARKS_ARE_KEPT)[0].rstrip(': ')} would keep its quote marks"
        if has_special_tokens and "t5" in model_type:
            yield "`</s>` and the like would be the same in training as to whoever uses the export"

    @property
    def input_files(self) -> list[str]:
        """Gives the task files, or none once the fine-tune has started and has its own copy."""
        tasks = [] if self.started_record() else self.spec.tasks.values()
        return [str(path) for task in tasks for path in [*task.train, *task.validation]]

    @classmethod
    def input_problems(cls, stages: Sequence[Self]) -> Iterable[str]:
        problems = Problems()
        for stage in stages:
            for path in (path for path in stage.input_files if not Path(path).is_file()):
                problems.add(f"there is no task file at {path}; mend the path", stage.place)
            if stage.spec.base_name not in stage.campaign.scored_models:
                with problems.collecting(stage.place):
                    Pretrained(stage.spec.base_name).check_files()
        return problems.as_error().problems
