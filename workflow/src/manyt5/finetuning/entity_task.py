"""The ner stage's work trains on tagged sentences, and scores the entities of the test split."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from manyt5.files.errors import UserError
from manyt5.finetuning.entities import Sentence, answer_of, entity_scores, joined
from manyt5.finetuning.job import Answerer, ScoredAnswers, finetune
from manyt5.finetuning.preparation import PreparedExamples
from manyt5.results.paths import CHECKPOINTS, LOCK, RECORD
from manyt5.results.records import Identity, Record
from manyt5.sources.entity_files import read_tagged
from manyt5.sources.tasks import Pair, Task
from manyt5.stages.ner import NerSpec
from manyt5.training.context import RankContext


def finetune_on_entities(spec: NerSpec, context: RankContext) -> bool:
    ranks, test_files = context.ranks, spec.tasks[spec.language].test
    ranks.on_first(partial(_clear_if_outdated, spec.folder, spec.identity))
    if not finetune(spec, context, _pairs, partial(_score, spec.language, test_files)):
        return False
    # The score is the result. For a large mixture, the checkpoints would take terabytes.
    ranks.on_first(partial(shutil.rmtree, spec.folder / CHECKPOINTS))
    return True


def sentences_in(files: list[Path]) -> list[Sentence]:
    return [Sentence(*tagged) for path in files for tagged in read_tagged(path)]


def _clear_if_outdated(folder: Path, identity: Identity) -> None:
    """Empties the folder if it holds a fine-tune of another identity.

    A fine-tune that only yields a score follows its model and settings, as CPU stages do.
    """
    record = Record.read(folder)
    if record and record.identity != identity:
        for path in (path for path in folder.iterdir() if path.name not in (LOCK, RECORD)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        (folder / RECORD).unlink()


def _pairs(task: Task, files: list[Path], is_causal: bool) -> Iterator[Pair]:
    return ((joined(each.tokens), answer_of(each)) for each in sentences_in(files))


def _score(
    language: str, test_files: list[Path], examples: PreparedExamples, answer: Answerer
) -> ScoredAnswers:
    if not (sentences := sentences_in(test_files)):
        raise UserError(f"{test_files[0]} holds no sentences; fetch it again")
    inputs = [joined(sentence.tokens) for sentence in sentences]
    answers = answer(inputs)
    rows = list(zip(inputs, map(answer_of, sentences), answers, strict=True))
    scores = {"ner": {language: entity_scores(sentences, answers)}}
    return ScoredAnswers(scores, rows, is_test_split=True)
