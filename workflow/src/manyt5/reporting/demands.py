"""Each job's cores, memory, time and disk. The rates are docs/data.md's, rounded up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from manyt5.campaign.architectures import similar_shape
from manyt5.campaign.corpus import work_units
from manyt5.campaign.hardware import GIB
from manyt5.campaign.specs import TOKENIZER_THREADS, EvaluateSpec, ShardSpec, TokenizerSpec
from manyt5.recipe.flops import training_flops
from manyt5.reporting.model_forecast import ModelForecast
from manyt5.reporting.run_forecast import RunForecast
from manyt5.reporting.text_forecast import TextForecast

_SCAN_SECONDS_PER_STORED_MB = 0.02
_SHARD_SECONDS_PER_MB = 0.03
_TOKENIZER_SECONDS_PER_MB = 4.0
_TOKENIZER_BYTES_PER_CHARACTER = 60
_TOKENIZE_SECONDS_PER_MB = 0.15
_SHARD_BYTES_PER_TEXT_BYTE = 0.5
_GIB_PER_WORKER = 1.0
_SCORING_FLOPS_PER_CORE_SECOND = 1e10
_STORED_BYTES_PER_MINIMAL_PAIR = 1_000
# More cores are asked for only while each still has this much to do.
_SECONDS_PER_CORE = 600


@dataclass(frozen=True)
class Demand:
    cores: int
    memory_gib: float
    core_seconds: float
    disk_bytes: float
    files: int

    @property
    def hours(self) -> float:
        return self.core_seconds / self.cores / 3600


def _cores_for(core_seconds: float, most: int) -> int:
    return max(1, min(most, max(2, math.ceil(core_seconds / _SECONDS_PER_CORE))))


def shard_demand(spec: ShardSpec, text: TextForecast, max_cores: int) -> Demand:
    units = len(work_units(spec.corpus.files_for("train"))) or math.ceil(text.stored_bytes / 2e10)
    seconds = (
        text.stored_bytes * _SCAN_SECONDS_PER_STORED_MB + text.sample_bytes * _SHARD_SECONDS_PER_MB
    ) / 1e6
    cores = _cores_for(seconds, min(units, max_cores))
    disk_bytes = text.sample_bytes * _SHARD_BYTES_PER_TEXT_BYTE
    return Demand(cores, 1 + cores * _GIB_PER_WORKER, seconds, disk_bytes, min(units, 256) + 6)


def tokenizer_demand(
    spec: TokenizerSpec, model: ModelForecast, texts: Mapping[str, TextForecast], max_cores: int
) -> Demand:
    if spec.given:
        return Demand(1, 2, 10 + len(model.run.shares), 20 * spec.vocab_size, 4)
    characters = sample_bytes = 0.0
    for code, share in model.run.shares.items():
        taken = min(share * spec.sample_characters, texts[code].sample_characters)
        characters += taken
        sample_bytes += taken * texts[code].bytes_per_character
    seconds = sample_bytes * _TOKENIZER_SECONDS_PER_MB / 1e6
    memory_gib = 2 + characters * _TOKENIZER_BYTES_PER_CHARACTER / GIB
    # Much of SentencePiece's training runs on one thread.
    cores = min(math.ceil(seconds / 60), TOKENIZER_THREADS, max_cores)
    return Demand(cores, memory_gib, seconds * cores, 20 * spec.vocab_size, 4)


def tokenize_demand(
    model: ModelForecast, language: str, text: TextForecast, max_cores: int
) -> Demand:
    tokens = model.tokens_stored(language)
    text_bytes = text.sample_bytes * tokens / model.text_tokens[language].value
    seconds = text_bytes * _TOKENIZE_SECONDS_PER_MB / 1e6
    cores = _cores_for(seconds, max_cores)
    disk_bytes = tokens * (2 if model.run.vocab_size <= 2**16 else 4)
    files = math.ceil(tokens / 2**30) + 5
    return Demand(cores, 1 + cores * _GIB_PER_WORKER, seconds, disk_bytes, files)


def training_demand(model: RunForecast, keeps_checkpoints: bool) -> Demand:
    """Its disk at most: the last checkpoints, the best, milestones and one unfinished."""
    if not keeps_checkpoints:
        return Demand(1, 0, 0, 0, 12)
    milestones = sum(step <= model.run.steps for step in model.settings.milestone_steps)
    checkpoints = model.settings.keep_checkpoints + milestones + 2
    files_per_checkpoint = 3 * math.ceil(model.parameters / 2**26) + 1
    return Demand(
        1, 0, 0, checkpoints * 12 * model.parameters, checkpoints * files_per_checkpoint + 8
    )


def export_demand(model: RunForecast, max_cores: int) -> Demand:
    """The weights are in memory twice: as ours, and as transformers loads them."""
    weight_bytes = 4 * model.parameters
    cores = min(max_cores, 8, math.ceil(weight_bytes / 5e8))
    seconds = 30 + weight_bytes / 5e7
    return Demand(cores, 4 + 3 * weight_bytes / GIB, seconds * cores, weight_bytes, 10)


def evaluation_demand(spec: EvaluateSpec, config: Mapping[str, Any], max_cores: int) -> Demand:
    """Forward passes only, so a third of training's arithmetic."""
    shape, vocab_size = similar_shape(config), config.get("vocab_size", 32_128)
    tokens = spec.settings.passage_characters // 3
    passages = len(spec.text_fingerprints) * spec.settings.held_out_passages
    sentences = 2 * sum(spec.identity["pairs"].values()) / _STORED_BYTES_PER_MINIMAL_PAIR
    flops: float = passages * training_flops(shape, vocab_size, tokens, tokens // 4)
    flops += sentences * training_flops(shape, vocab_size, 40, 5)
    seconds = 30 + flops / 3 / _SCORING_FLOPS_PER_CORE_SECOND
    cores = min(max_cores, math.ceil(seconds / _SECONDS_PER_CORE))
    weights = shape.parameters(vocab_size) if flops else 0
    parts = len(spec.text_fingerprints) + len(spec.minimal_pairs)
    return Demand(cores, 4 + 8 * weights / GIB, seconds, 10**4 * parts, parts + 5)
