"""A fine-tune's first start: its examples are tokenized, and its run and layout are settled."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from manyt5.campaign.entity_files import read_tagged
from manyt5.campaign.errors import UserError
from manyt5.campaign.files import write_json
from manyt5.campaign.finetunes import finetune_run, stock_workload
from manyt5.campaign.layouts import kept_layout, resolve_layout
from manyt5.campaign.paths import LOCK, RECORD
from manyt5.campaign.records import Record
from manyt5.campaign.runs import Run
from manyt5.campaign.specs import FinetuneSpec
from manyt5.campaign.tasks import Pair, Task
from manyt5.finetuning.encoding import PairEncoder, loss_warnings
from manyt5.finetuning.entities import Sentence, answer_of, joined
from manyt5.finetuning.example_store import ExampleStore, write_examples
from manyt5.finetuning.generation import pad_id_of
from manyt5.finetuning.grouping import StepOrder, even_groups, padding_share
from manyt5.finetuning.stock_model import load_config, load_tokenizer
from manyt5.recipe.batching import divisors
from manyt5.recipe.layout import Layout
from manyt5.recipe.memory import Workload
from manyt5.training.start import keep_choices

MOST_PADDING = 0.15
REFERENCES = "examples/references.json"
_STEPS_LOOKED_AT = 200


@dataclass(frozen=True)
class Prepared:
    """What every rank makes of the record."""

    spec: FinetuneSpec
    settled: dict[str, Any]

    @property
    def run(self) -> Run:
        return Run.model_validate(self.settled["run"])

    def store(self, split: str) -> ExampleStore:
        stem = self.spec.folder / "examples" / split
        return ExampleStore(stem, self.settled["is_causal"], self.settled["pad_id"])

    def order(self, train: ExampleStore) -> StepOrder:
        is_weighted = any(task.weight for task in self.spec.tasks.values())
        counts, shares = self.settled["examples"]["train"], self.run.shares if is_weighted else None
        return StepOrder(counts, shares, train.widths, self.run.sequences_per_step, self.spec.seed)

    def work(self, lengths: str) -> Workload:
        """At the `mean_lengths` or the `longest`."""
        config = self.settled["base_config"]
        return stock_workload(
            self.spec.settings, self.spec.hardware, config, *self.settled[lengths]
        )


def prepare(spec: FinetuneSpec) -> Prepared:
    if spec.language:
        _clear_if_outdated(spec)
    record = spec.own_record()
    if record is None:
        record = Record(identity=spec.identity, settled=_tokenize(spec))
    elif not (spec.folder / REFERENCES).exists():
        record.settled = _tokenize(spec) | record.settled
    record.settled["base_name"], record.settled["base_folder"] = (
        spec.base_name,
        str(spec.base_folder),
    )
    record.settled["base_weights"] = spec.identity.get("base_weights")
    prepared = Prepared(spec, record.settled)
    layout = kept_layout(spec.settings, spec.hardware, record.settled)
    if layout is None:
        layout, record.settled["padding_share"] = _layout_with_little_padding(prepared)
    keep_choices(record, spec, prepared.run, layout)
    return prepared


def _clear_if_outdated(spec: FinetuneSpec) -> None:
    """A fine-tune that only yields a score follows its model and settings, as CPU stages do."""
    record = Record.read(spec.folder)
    if record and record.identity != spec.identity:
        for path in (path for path in spec.folder.iterdir() if path.name not in (LOCK, RECORD)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        (spec.folder / RECORD).unlink()


def sentences_in(files: list[Path]) -> list[Sentence]:
    return [Sentence(*tagged) for path in files for tagged in read_tagged(path)]


def _pairs(spec: FinetuneSpec, task: Task, split: str, is_causal: bool) -> Iterator[Pair]:
    files = getattr(task, split)
    if spec.language:
        return ((joined(each.tokens), answer_of(each)) for each in sentences_in(files))
    # Without a template, nothing else would tell a causal model where the response begins.
    cue = "\n" if is_causal and not task.template else ""
    return ((text + cue, target) for text, target in task.pairs(files))


def _tokenize(spec: FinetuneSpec) -> dict[str, Any]:
    config, tokenizer = load_config(spec.base_folder), load_tokenizer(spec.base_folder)
    is_causal, settings = not config.is_encoder_decoder, spec.settings
    examples, counts, warnings = {}, {}, []
    for split in ("train", "validation"):
        encoder = PairEncoder(tokenizer, is_causal, settings)
        pairs = {name: _pairs(spec, task, split, is_causal) for name, task in spec.tasks.items()}
        examples[split] = write_examples(spec.folder / "examples" / split, pairs, encoder)
        counts[split] = dict(encoder.counts)
        warnings += loss_warnings(split, counts[split])
    if not all(examples["train"].values()):
        raise UserError(f"the training files of {spec.label} hold no examples; fetch them again")
    references = {}
    for name, task in spec.tasks.items():
        references[name] = list(_pairs(spec, task, "validation", is_causal))
    write_json(spec.folder / REFERENCES, {"tasks": references})

    run = finetune_run(settings, spec.hardware, config.vocab_size, spec.tasks, examples["train"])
    settled = {"is_causal": is_causal, "pad_id": pad_id_of(tokenizer), "run": run.model_dump()}
    stores = [Prepared(spec, settled).store(split) for split in examples]
    longest_row = max(store.widths.max(initial=0) for store in stores)
    if longest_row > (positions := getattr(config, "max_position_embeddings", None) or longest_row):
        raise UserError(
            f"the longest example has {longest_row:,} tokens, and the model in {spec.base_folder} "
            f"only {positions:,} positions; lower input_length or target_length"
        )
    return settled | {
        "examples": examples,
        "truncation": counts,
        "warnings": warnings,
        "mean_lengths": stores[0].lengths.mean(0).tolist(),
        "longest": [int(max(s.lengths[:, side].max(initial=0) for s in stores)) for side in (0, 1)],
        "base_config": json.loads(config.to_json_string(use_diff=False)),
        "built_in_defaults": spec.built_in_defaults,
    }


def _layout_with_little_padding(prepared: Prepared) -> tuple[Layout, float]:
    """A micro-batch is padded to its own longest row, so a smaller one has less padding."""
    settings, train = prepared.spec.settings, prepared.store("train")
    layout = resolve_layout(settings, prepared.spec.hardware, prepared.work("longest"))
    order, share = prepared.order(train), layout.device_share
    steps = list(map(order.examples, range(1, 1 + min(prepared.run.steps, _STEPS_LOOKED_AT))))
    for rows in (n for n in divisors(share)[::-1] if n <= layout.sequences_per_device):
        groups = layout.devices * share // rows
        micro_batches = [each for step in steps for each in even_groups(step, train.widths, groups)]
        padding = padding_share(micro_batches, train.widths)
        # With a margin, since only the first steps were looked at.
        if padding < 0.95 * MOST_PADDING or settings.sequences_per_device:
            break
    return replace(layout, sequences_per_device=rows, accumulation_steps=share // rows), padding
