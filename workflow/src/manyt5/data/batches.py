"""Batches as a pure function of the seed and global example numbers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from manyt5.data.corruption import Batch, corrupt
from manyt5.data.example_order import ExampleOrder
from manyt5.data.hashing import key_of, random_bits
from manyt5.data.token_store import TokenStore
from manyt5.recipe.mixing import Interleaving
from manyt5.recipe.spans import SpanLengths


def open_store(folder: Path, manifest: Mapping[str, Any], split: str) -> TokenStore:
    tokens = manifest[f"tokens_{split}"]
    return TokenStore(folder, split, tokens, manifest["dtype"], manifest["tokens_per_file"])


class Examples:
    """`stores` gives each language's token folder and its manifest."""

    def __init__(
        self,
        stores: Mapping[str, tuple[Path, Mapping[str, Any]]],
        shares: Mapping[str, float],
        lengths: SpanLengths,
        vocab_size: int,
        seed: int,
    ) -> None:
        self._lengths, self._vocab_size, self._seed = lengths, vocab_size, seed
        self._interleaving = Interleaving(shares)
        self._train = {code: open_store(*store, "train") for code, store in stores.items()}
        self._validation = {
            code: open_store(*store, "validation") for code, store in stores.items()
        }
        self._orders = {
            code: ExampleOrder(
                key_of("order", seed, code),
                manifest["tokens_train"],
                lengths.raw_length,
                manifest["window_tokens"],
            )
            for code, (_, manifest) in stores.items()
        }

    def train_batch(self, examples: range) -> Batch:
        rows: dict[str, list[int]] = {}
        starts: dict[str, list[int]] = {}
        for row, example in enumerate(examples):
            language, number = self._interleaving.locate(example)
            rows.setdefault(language, []).append(row)
            starts.setdefault(language, []).append(self._orders[language].start(number))
        raw = np.empty((len(examples), self._lengths.raw_length), dtype=np.int64)
        for language in rows:
            raw[rows[language]] = self._train[language].read(starts[language], raw.shape[1])
        keys = random_bits(key_of("masks", self._seed), examples)
        return corrupt(raw, keys, self._lengths, self._vocab_size)

    def validation_examples(self, sequences: int) -> list[tuple[str, int]]:
        """About `sequences` examples in all, shared equally among the languages."""
        per_language = max(1, sequences // len(self._validation))
        return [
            (language, number)
            for language, store in self._validation.items()
            for number in range(min(per_language, -(-store.tokens // self._lengths.raw_length)))
        ]

    def validation_batch(self, examples: list[tuple[str, int]]) -> Batch:
        """The masks are the same at every validation, and for every seed."""
        length = self._lengths.raw_length
        raw = [self._validation[code].read([number * length], length) for code, number in examples]
        keys = np.array([key_of("validation", *example) for example in examples], dtype=np.uint64)
        return corrupt(np.concatenate(raw), keys, self._lengths, self._vocab_size)
