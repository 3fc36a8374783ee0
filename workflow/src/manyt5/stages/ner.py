"""The ner stage is the fine-tune behind a model's score for the named entities of a language."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from manyt5.campaign.finetunes import Finetune, tuning_settings
from manyt5.files.errors import Problems, UserError
from manyt5.forecast.finetuning import ExampleCounts
from manyt5.results.trainings import FinetuneRecord
from manyt5.settings.config import CONFIG_FILE
from manyt5.sources.entity_files import count_sentences, has_tags_of_no_entity
from manyt5.sources.tasks import Task
from manyt5.stages.tuning_stage import TuningSpec, TuningStage, tuning_fields

if TYPE_CHECKING:
    from manyt5.stages.graph import Graph

_PLACE = f"{CONFIG_FILE} (evaluation.ner_settings)"
_TOKENS_OF_A_SENTENCE, _TOKENS_OF_ITS_ENTITIES = 40, 12


class NerSpec(TuningSpec):
    folder_pattern = "models/{model}/ner/{language}"
    work = "manyt5.finetuning.entity_task:finetune_on_entities"

    rule: Literal["ner"] = "ner"
    language: str

    @property
    def way_to_start_over(self) -> str:
        return f"delete {self.folder} (the settings are under evaluation.ner_settings)"


class NerStage(TuningStage[NerSpec]):
    """Fine-tune a model to find a language's named entities, and score it."""

    spec_type = NerSpec
    makes_a_model = False
    counts_towards_model = False
    made_from_weights = ("ner",)
    place = _PLACE

    def __init__(self, graph: Graph, model: str, language: str, task: Task) -> None:
        campaign, problems, source = graph.campaign, Problems(), graph.scored_source_of(model)
        with problems.collecting(_PLACE):
            settings = tuning_settings(campaign.hardware, {}, campaign.config.ner_settings)
        problems.raise_if_any()
        finetune = Finetune(_PLACE, model, *settings, {language: task})
        spec = NerSpec(
            **tuning_fields(campaign, finetune, source, started=None),
            model=model,
            language=language,
            built_in_defaults={},
        )
        super().__init__(graph, spec, source.stages)

    def differences_from_a_new_start(self) -> Iterator[str]:
        spec, task = self.spec, self.spec.tasks[self.spec.language]
        with suppress(UserError):  # The stage's obstacles name a file that cannot be read.
            record = self.started_record() if task.train[0].suffix == ".iob2" else None
            is_kept = isinstance(record, FinetuneRecord) and record.state.is_of_first_release
            if is_kept and any(map(has_tags_of_no_entity, [*task.train, *task.test])):
                yield (
                    f"{spec.title} began when the tags OTH and B-O still counted as entities, and "
                    f"a new one would read them as O; for that, delete {spec.folder} and "
                    f"{spec.results.evaluation(spec.model)}"
                )

    def count_examples(self) -> ExampleCounts:
        language, settings = self.spec.language, self.spec.settings
        sentences = sum(map(count_sentences, self.spec.tasks[language].train))
        mean_lengths = (
            min(_TOKENS_OF_A_SENTENCE, settings.input_length),
            min(_TOKENS_OF_ITS_ENTITIES, settings.target_length),
        )
        return ExampleCounts({language: max(1, sentences)}, mean_lengths)
