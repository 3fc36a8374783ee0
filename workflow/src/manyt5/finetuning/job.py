"""Every fine-tune trains in this way, and then has its best checkpoint's answers scored."""

import gc
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from torch import Tensor

from manyt5.campaign.finetunes import stock_workload
from manyt5.files.storage import write_atomically
from manyt5.finetuning.encoding import PairEncoder, loss_warnings
from manyt5.finetuning.finetuning_data import FinetuningData
from manyt5.finetuning.generation import answers_to
from manyt5.finetuning.preparation import (
    MOST_PADDING,
    PreparedExamples,
    ReadPairs,
    encoder_of,
    prepare,
)
from manyt5.finetuning.stock_model import StockModel, load_stock, set_weights
from manyt5.results.checkpoint_folders import CheckpointFolders
from manyt5.results.history import Losses, stream_metrics
from manyt5.results.records import Outcome, finish_started
from manyt5.results.trainings import FinetuneManifest, FinetuneState
from manyt5.stages.tuning_stage import TuningSpec
from manyt5.training.attempt import train
from manyt5.training.building import Builder, checked_builder
from manyt5.training.checkpoint_files import read_weights
from manyt5.training.context import RankContext
from manyt5.training.engine import Engine
from manyt5.training.start import setup_of

# This gives the model's answer to each input.
Answerer = Callable[[list[str]], list[str]]


@dataclass(frozen=True)
class ScoredAnswers:
    # The scores are keyed by task and then by language or name, as in scores.json.
    scores: dict[str, dict[str, Any]]
    # Each row has an input, its target and the model's answer.
    rows: list[tuple[str, str, str]]
    # This is True if no warning has told yet of what the inputs lose as they are tokenized.
    is_test_split: bool = False


def finetune(
    spec: TuningSpec,
    context: RankContext,
    read_pairs: ReadPairs,
    score: Callable[[PreparedExamples, Answerer], ScoredAnswers],
) -> bool:
    """Fine-tunes a model and scores its answers, or gives False if it stopped on request."""
    ranks, settings = context.ranks, spec.settings
    state, examples = ranks.on_first(partial(prepare, spec, read_pairs))
    warnings = [*state.warnings, *_padding_warnings(state.padding_share)]
    for warning in warnings:
        context.warn(warning)
    work = stock_workload(settings, spec.hardware, state.base_config, *state.mean_lengths)
    builder = checked_builder(context, state.layout, work, spec.deepspeed_extras)
    data = FinetuningData(
        examples.store("train"),
        examples.order(spec.tasks, state.run, spec.seed),
        examples.store("validation"),
        state.examples["validation"],
        settings.validation_sequences,
        builder.layout,
        ranks,
        work.flops_per_token,
    )

    def new_engine(_: bool) -> Engine:
        stock = load_stock(state.base_folder, builder.dtype, settings.dropout, state.embedding_rows)
        model = StockModel(stock.train(), builder.layout.activation_checkpointing)
        return builder.engine(model, settings)

    if not (trained := train(context, setup_of(spec), state.run, data, new_engine)):
        return False
    gc.collect()
    step = trained.best_step = trained.best_step or trained.steps
    encoder = encoder_of(state.base_folder, settings, state)
    read_best = partial(read_weights, CheckpointFolders(spec.folder), step)
    scored = score(examples, _answerer(state, builder, encoder, read_best))
    if scored.is_test_split:
        warnings += loss_warnings("test", encoder.counts)
    manifest = FinetuneManifest(
        **dict(trained),
        examples=state.examples,
        truncation=state.truncation,
        padding_share=state.padding_share,
        scores=scored.scores,
    )
    ranks.on_first(partial(_finish, spec.folder, manifest, scored.rows, warnings))
    context.say(f"step {step:,} scores {json.dumps(scored.scores)}")
    return True


def _padding_warnings(share: float) -> list[str]:
    warning = f"{share:.0%} of the positions are padding; set sequences_per_device to auto"
    return [warning] if share >= MOST_PADDING else []


def _answerer(
    state: FinetuneState,
    builder: Builder,
    encoder: PairEncoder,
    read_best: Callable[[], Mapping[str, Tensor]],
) -> Answerer:
    # A model that never ends its answer costs no more than twice the longest target it has seen.
    most_tokens = min(encoder.settings.target_length, 2 * state.longest[1])

    @cache
    def best_model() -> Any:
        stock = load_stock(state.base_folder, builder.dtype, rows=state.embedding_rows)
        set_weights(stock, read_best())
        builder.heartbeat()
        return stock.to(builder.ranks.device).eval()

    return lambda texts: answers_to(
        encoder.inputs(texts),
        best_model(),
        encoder,
        most_tokens,
        builder.ranks,
        builder.heartbeat,
    )


def _finish(
    folder: Path, manifest: FinetuneManifest, rows: list[tuple[str, str, str]], warnings: list[str]
) -> None:
    records = (dict(zip(("input", "target", "answer"), row, strict=True)) for row in rows)
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    write_atomically(folder / "answers.jsonl", "".join(lines).encode())
    warnings = [*warnings, *filter(None, [Losses(stream_metrics(folder)).overfitting_warning()])]
    finish_started(folder, Outcome("", manifest, warnings=warnings))
