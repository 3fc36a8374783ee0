"""The finetune and ner stages: train, and then score the best checkpoint's answers."""

import gc
import json
import shutil
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from manyt5.campaign.checkpoint_folders import CheckpointFolders
from manyt5.campaign.errors import UserError
from manyt5.campaign.files import read_json, write_atomically
from manyt5.campaign.history import overfitting_warning, read_metrics
from manyt5.campaign.paths import CHECKPOINTS
from manyt5.campaign.records import Outcome, finish_started
from manyt5.campaign.specs import FinetuneSpec
from manyt5.finetuning.encoding import PairEncoder, loss_warnings
from manyt5.finetuning.entities import answer_of, entity_scores, joined
from manyt5.finetuning.generation import answers_to
from manyt5.finetuning.preparation import MOST_PADDING, REFERENCES, Prepared, prepare, sentences_in
from manyt5.finetuning.stock_model import StockModel, load_stock, load_tokenizer, set_weights
from manyt5.finetuning.task_course import TaskCourse, fixed_sample
from manyt5.finetuning.text_scores import text_scores
from manyt5.recipe.layout import Layout
from manyt5.training.building import Builder
from manyt5.training.checkpoint_files import read_weights
from manyt5.training.engine import Engine
from manyt5.training.session import Session, train

_Answer = Callable[[list[str]], list[str]]
# The scores by task and then by language or name; and each input with its target and answer.
_Scored = tuple[dict[str, Any], list[tuple[str, str, str]]]


def finetune(spec: FinetuneSpec, session: Session) -> bool:
    """False if it stopped on request."""
    ranks, settings = session.ranks, spec.settings
    prepared = ranks.on_first(partial(prepare, spec))
    settled, store = prepared.settled, prepared.store("train")
    warnings = list(settled["warnings"])
    if settled["padding_share"] >= MOST_PADDING:
        warnings.append(
            f"{settled['padding_share']:.0%} of the positions are padding; set "
            "sequences_per_device to auto"
        )
    for warning in warnings:
        session.warn(warning)
    builder = session.builder(Layout(**settled["layout"]), prepared.work("mean_lengths"))
    course = TaskCourse(
        store,
        prepared.order(store),
        prepared.store("validation"),
        settled["examples"]["validation"],
        settings.validation_sequences,
        builder.layout,
        ranks,
        prepared.work("mean_lengths").flops_per_token,
    )

    def new_engine(_: bool) -> Engine:
        stock = load_stock(spec.base_folder, builder.dtype, settings.dropout).train()
        return builder.engine(StockModel(stock, builder.layout.activation_checkpointing), settings)

    if not (facts := train(session, spec, prepared.run, course, new_engine)):
        return False
    gc.collect()
    facts |= {key: settled[key] for key in ("examples", "truncation", "padding_share")}
    facts["best_step"] = facts["best_step"] or facts["steps"]
    encoder = PairEncoder(load_tokenizer(spec.base_folder), settled["is_causal"], settings)
    answer = _answerer(prepared, builder, encoder, facts["best_step"])
    facts["scores"], rows = (_score_entities if spec.language else _score_tasks)(spec, answer)
    if spec.language:
        warnings += loss_warnings("test", encoder.counts)
    ranks.on_first(partial(_finish, spec, facts, rows, warnings))
    session.say(f"step {facts['best_step']:,} scores {json.dumps(facts['scores'])}")
    return True


def _answerer(prepared: Prepared, builder: Builder, encoder: PairEncoder, step: int) -> _Answer:
    spec, ranks = prepared.spec, builder.ranks
    # Twice the longest target that it has seen; a model that never ends costs no more than that.
    most_tokens = min(spec.settings.target_length, 2 * prepared.settled["longest"][1])

    @cache
    def best_model() -> Any:
        stock = load_stock(spec.base_folder, builder.dtype)
        set_weights(stock, read_weights(CheckpointFolders(spec.folder), step))
        builder.heartbeat()
        return stock.to(ranks.device).eval()

    return lambda texts: answers_to(
        encoder.inputs(texts),
        best_model(),
        encoder.tokenizer,
        most_tokens,
        ranks,
        builder.heartbeat,
    )


def _score_entities(spec: FinetuneSpec, answer: _Answer) -> _Scored:
    ((language, task),) = spec.tasks.items()
    if not (sentences := sentences_in(task.test)):
        raise UserError(f"{task.test[0]} holds no sentences; fetch it again")
    inputs = [joined(sentence.tokens) for sentence in sentences]
    answers = answer(inputs)
    rows = list(zip(inputs, map(answer_of, sentences), answers, strict=True))
    return {"ner": {language: entity_scores(sentences, answers)}}, rows


def _score_tasks(spec: FinetuneSpec, answer: _Answer) -> _Scored:
    scores, rows = {}, []
    for name, pairs in (read_json(spec.folder / REFERENCES) or {})["tasks"].items():
        if chosen := [
            pairs[n] for n in fixed_sample(len(pairs), spec.settings.generation_examples)
        ]:
            inputs, targets = map(list, zip(*chosen, strict=True))
            answers = answer(inputs)
            scores[name] = text_scores(targets, answers)
            rows += list(zip(inputs, targets, answers, strict=True))
    return {"generation": scores}, rows


def _finish(
    spec: FinetuneSpec, facts: dict[str, Any], rows: list[tuple[str, str, str]], warnings: list[str]
) -> None:
    records = (dict(zip(("input", "target", "answer"), row, strict=True)) for row in rows)
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    write_atomically(spec.folder / "answers.jsonl", "".join(lines).encode())
    warnings = [*warnings, *filter(None, [overfitting_warning(read_metrics(spec.folder))])]
    finish_started(spec.folder, Outcome("", facts, outputs=[], warnings=warnings))
    if spec.language:
        # The score is the result. For a large mixture, these would take terabytes.
        shutil.rmtree(spec.folder / CHECKPOINTS)
