"""The finetune stage's work trains on the user's tasks, and scores the validation answers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from manyt5.finetuning.best_model import BestModel
from manyt5.finetuning.finetuning_data import fixed_sample
from manyt5.finetuning.job import ScoredAnswers, finetune
from manyt5.finetuning.preparation import PreparedExamples
from manyt5.finetuning.text_scores import text_scores_and_items
from manyt5.sources.tasks import Pair, Task
from manyt5.stages.finetune import FinetuneSpec
from manyt5.training.context import RankContext


def finetune_on_tasks(spec: FinetuneSpec, context: RankContext) -> bool:
    return finetune(spec, context, task_pairs, partial(_score, spec.settings.generation_examples))


def task_pairs(task: Task, files: list[Path], is_causal: bool) -> Iterator[Pair]:
    # Without a template, nothing else would tell a causal model where the response begins.
    cue = "\n" if is_causal and not task.template else ""
    return ((text + cue, target) for text, target in task.pairs(files))


def _score(most_examples: int, examples: PreparedExamples, model: BestModel) -> ScoredAnswers:
    scores, items, rows = {}, {}, []
    for name, pairs in examples.validation_pairs().items():
        if chosen := [pairs[n] for n in fixed_sample(len(pairs), most_examples)]:
            inputs, targets = map(list, zip(*chosen, strict=True))
            answers = model.answers(inputs)
            scores[name], items[name] = text_scores_and_items(targets, answers)
            rows += list(zip(inputs, targets, answers, strict=True))
    return ScoredAnswers({"generation": scores}, rows, {"generation": items})
