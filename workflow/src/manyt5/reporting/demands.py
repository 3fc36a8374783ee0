"""Each job's cores, memory, time and disk. The rates are docs/data.md's, rounded up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from manyt5.campaign.corpus import work_units
from manyt5.campaign.hardware import GIB
from manyt5.campaign.specs import TOKENIZER_THREADS, ShardSpec, TokenizerSpec
from manyt5.reporting.model_forecast import ModelForecast
from manyt5.reporting.text_forecast import TextForecast

_SCAN_SECONDS_PER_STORED_MB = 0.02
_SHARD_SECONDS_PER_MB = 0.03
_TOKENIZER_SECONDS_PER_MB = 4.0
_TOKENIZER_BYTES_PER_CHARACTER = 60
_TOKENIZE_SECONDS_PER_MB = 0.15
_SHARD_BYTES_PER_TEXT_BYTE = 0.5
_GIB_PER_WORKER = 1.0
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


def training_disk(model: ModelForecast) -> tuple[float, int]:
    """Bytes and files at most: the last checkpoints, the best, milestones and one unfinished."""
    milestones = sum(step <= model.run.steps for step in model.settings.milestone_steps)
    checkpoints = model.settings.keep_checkpoints + milestones + 2
    files_per_checkpoint = 3 * math.ceil(model.parameters / 2**26) + 1
    return checkpoints * 12 * model.parameters, checkpoints * files_per_checkpoint + 8


def export_demand(model: ModelForecast, max_cores: int) -> Demand:
    """The weights are in memory twice: as ours, and as transformers loads them."""
    weight_bytes = 4 * model.parameters
    cores = min(max_cores, 8, math.ceil(weight_bytes / 5e8))
    seconds = 30 + weight_bytes / 5e7
    return Demand(cores, 4 + 3 * weight_bytes / GIB, seconds * cores, weight_bytes, 10)
