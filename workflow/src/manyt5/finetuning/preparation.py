"""A fine-tune's first start tokenizes its examples, and fixes its run and its layout."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from manyt5.campaign.layouts import layout_request
from manyt5.campaign.resolution import ResolvedRun, kept_layout, resolve_finetuning
from manyt5.files.errors import UserError
from manyt5.files.storage import read_json, write_json
from manyt5.finetuning.encoding import PairEncoder, loss_warnings
from manyt5.finetuning.example_store import ExampleStore, write_examples
from manyt5.finetuning.generation import pad_id_of
from manyt5.finetuning.grouping import StepOrder, Widths, even_groups, padding_share
from manyt5.finetuning.probes import make_probes, write_probes
from manyt5.finetuning.stock_model import load_config, load_tokenizer
from manyt5.finetuning.tuned_tokenizer import special_tokens_in, still_special, tuned_tokenizer
from manyt5.recipe.batching import divisors
from manyt5.recipe.layout import Layout
from manyt5.results.checkpoint_folders import CheckpointFolders
from manyt5.results.layout_notes import clear_layout_note, with_noted_layout
from manyt5.results.records import Record
from manyt5.results.trainings import FinetuneRecord, FinetuneState, Run, TokenizedExamples
from manyt5.settings.finetuning import TuningSettings
from manyt5.sources.tasks import Pair, Task
from manyt5.stages.export import refuse_changed_weights
from manyt5.stages.tuning_stage import TuningSpec

MOST_PADDING = 0.15
EXAMPLES = "examples"
_PAIRS_PROBED = 8
_REFERENCES = "references.json"
_STEPS_LOOKED_AT = 200
# This gives a task's inputs and targets, from the task, its files of one split, and whether the
# model is causal.
ReadPairs = Callable[[Task, list[Path], bool], Iterable[Pair]]


@dataclass(frozen=True)
class PreparedExamples:
    """Every rank opens the tokenized examples through this."""

    folder: Path
    found: TokenizedExamples

    def store(self, split: str) -> ExampleStore:
        return ExampleStore(self.folder / split, self.found.is_causal, self.found.pad_id)

    def order(self, tasks: Mapping[str, Task], run: Run, seed: int) -> StepOrder:
        shares = run.shares if any(task.weight for task in tasks.values()) else None
        counts, widths = self.found.examples["train"], self.store("train").widths
        return StepOrder(counts, shares, widths, run.sequences_per_step, seed)

    def validation_pairs(self) -> dict[str, list[Pair]]:
        """Gives each task's validation examples as text."""
        pairs: dict[str, list[Pair]] = (read_json(self.folder / _REFERENCES) or {})["tasks"]
        return pairs


def prepare(spec: TuningSpec, read_pairs: ReadPairs) -> tuple[FinetuneState, PreparedExamples]:
    """Records the state of the fine-tune, after tokenizing its examples if they are not on disk."""
    record, folder = spec.own_record(), spec.folder / EXAMPLES
    settings, hardware = spec.settings, spec.hardware
    if not CheckpointFolders(spec.folder).steps():
        refuse_changed_weights(spec.base_folder)
    recorded = record.state if isinstance(record, FinetuneRecord) else None
    state = with_noted_layout(recorded, spec.folder) if recorded else None
    found: TokenizedExamples | None = state
    if found is None or not (folder / _REFERENCES).exists():
        tokenized = _tokenize(folder, spec, read_pairs, found)
        if found and tokenized.examples != found.examples:
            raise UserError(
                f"{folder} is gone, and the task files now give other examples than {spec.label} "
                f"began with; restore it, or {spec.way_to_start_over}"
            )
        if not all(tokenized.examples["train"].values()):
            raise UserError(
                f"the training files of {spec.label} hold no examples; fetch them again"
            )
        write_json(folder / _REFERENCES, {"tasks": _references(spec.tasks, read_pairs, tokenized)})
        found = found or tokenized
    examples = PreparedExamples(folder, found)
    _refuse_too_long_examples(examples, spec.base_folder)

    resolved = resolve_finetuning(settings, hardware, spec.tasks, found)
    if recorded and kept_layout(settings, hardware, recorded) == resolved.layout:
        layout, padding = recorded.layout, recorded.padding_share
    else:
        order, widths = (
            examples.order(spec.tasks, resolved.run, spec.seed),
            examples.store("train").widths,
        )
        layout, padding = _with_little_padding(resolved, order, widths, settings)
    choices = {
        "run": resolved.run,
        "layout": layout,
        "layout_request": layout_request(settings, hardware),
        "padding_share": padding,
        "base_name": spec.base_name,
        "base_folder": spec.base_folder,
        "base_weights": spec.identity.get("base_weights"),
    }
    first_choices = {"built_in_defaults": spec.built_in_defaults}
    state = FinetuneState.model_validate(first_choices | dict(found) | choices)
    Record(identity=spec.identity, state=state).reopen(spec.folder)
    clear_layout_note(spec.folder)
    return state, examples


def encoder_of(base: Path, settings: TuningSettings, found: TokenizedExamples) -> PairEncoder:
    """Gives the encoder with which a fine-tune began."""
    return _encoder(base, settings, found.is_causal, found.special_tokens_found)


def _encoder(
    base: Path, settings: TuningSettings, is_causal: bool, specials: list[str] | None
) -> PairEncoder:
    """`specials` is None for a fine-tune of the first release, which read targets as inputs."""
    tokenizer = tuned_tokenizer(base, settings, specials or [])
    argument = "text" if is_causal or specials is None else "text_target"
    if argument == "text_target" and not getattr(tokenizer, "tgt_lang", True):
        raise UserError(
            f"the tokenizer in {base} must know the targets' language; set source_language and "
            "target_language to its codes for them"
        )
    return PairEncoder(tokenizer, is_causal, settings, argument)


def _tokenize(
    folder: Path, spec: TuningSpec, read_pairs: ReadPairs, started: TokenizedExamples | None
) -> TokenizedExamples:
    base, settings, config = spec.base_folder, spec.settings, load_config(spec.base_folder)
    is_causal, splits = not config.is_encoder_decoder, ("train", "validation")

    def pairs(split: str) -> dict[str, Iterable[Pair]]:
        return {name: read_pairs(t, getattr(t, split), is_causal) for name, t in spec.tasks.items()}

    if started:
        specials = started.special_tokens_found
    else:
        tasks = (task for split in splits for task in pairs(split).values())
        texts = chain.from_iterable(chain.from_iterable(tasks))
        specials = special_tokens_in(texts, load_tokenizer(base), settings)
    encoder = _encoder(base, settings, is_causal, specials)
    pad_id, examples, counts = pad_id_of(encoder.tokenizer), {}, {}
    warnings = _special_token_warnings(encoder, specials or [])
    for split in splits:
        encoder.counts.clear()
        examples[split] = write_examples(folder / split, pairs(split), encoder)
        counts[split] = dict(encoder.counts)
        warnings += loss_warnings(split, counts[split])
    first = [pair for task in pairs("train").values() for pair in islice(task, _PAIRS_PROBED)]
    write_probes(folder, make_probes(encoder, first, specials or []))
    rows = 1 + max(encoder.tokenizer.get_vocab().values())
    may_grow = settings.add_tokens or settings.special_tokens == "tokens"
    train, validation = (
        ExampleStore(folder / split, is_causal, pad_id).lengths for split in examples
    )
    return TokenizedExamples(
        is_causal=is_causal,
        pad_id=pad_id,
        examples=examples,
        truncation=counts,
        warnings=warnings,
        mean_lengths=(train.sum(0) / max(1, len(train))).tolist(),
        longest=np.concatenate([train, validation]).max(0, initial=0).tolist(),
        base_config=json.loads(config.to_json_string(use_diff=False)),
        special_tokens_found=specials,
        embedding_rows=rows if may_grow and rows > config.get_text_config().vocab_size else None,
    )


def _special_token_warnings(encoder: PairEncoder, specials: list[str]) -> list[str]:
    if not specials or encoder.settings.special_tokens == "tokens":
        return []
    unknown = encoder.tokenizer.unk_token
    whole = still_special(encoder.tokenizer, [token for token in specials if token != unknown])
    exception = f" (but for {whole[0]}, which this base cannot spell out)" if whole else ""
    return [
        f"the examples hold special tokens of the base, such as {' '.join(specials[:3])}, which "
        f"are read as text{exception}; `special_tokens: tokens` would make each one token"
    ]


def _references(
    tasks: Mapping[str, Task], read_pairs: ReadPairs, found: TokenizedExamples
) -> dict[str, list[Pair]]:
    return {name: list(read_pairs(t, t.validation, found.is_causal)) for name, t in tasks.items()}


def _refuse_too_long_examples(examples: PreparedExamples, base_folder: Path) -> None:
    longest_row = max(
        examples.store(split).widths.max(initial=0) for split in examples.found.examples
    )
    positions = getattr(load_config(base_folder), "max_position_embeddings", None)
    if positions and longest_row > positions:
        raise UserError(
            f"the longest example has {longest_row:,} tokens, and the model in {base_folder} "
            f"only {positions:,} positions; lower input_length or target_length"
        )


def _with_little_padding(
    resolved: ResolvedRun, order: StepOrder, widths: Widths, settings: TuningSettings
) -> tuple[Layout, float]:
    """Shrinks the micro-batch, which is padded to its longest row. Gives the padding's share."""
    layout, share = resolved.layout, resolved.layout.device_share
    steps = list(map(order.examples, range(1, 1 + min(resolved.run.steps, _STEPS_LOOKED_AT))))
    for rows in (n for n in divisors(share)[::-1] if n <= layout.sequences_per_device):
        groups = layout.devices * share // rows
        micro_batches = [each for step in steps for each in even_groups(step, widths, groups)]
        padding = padding_share(micro_batches, widths)
        # There is a margin, since only the first steps were looked at.
        if padding < 0.95 * MOST_PADDING or settings.sequences_per_device:
            break
    return replace(layout, sequences_per_device=rows, accumulation_steps=share // rows), padding
