"""This module encodes inputs and targets, cuts them to length, and counts what that lost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from manyt5.settings.finetuning import TuningSettings

Ids = list[int]


@dataclass
class PairEncoder:
    tokenizer: Any
    is_causal: bool
    settings: TuningSettings
    # The tokenizer takes targets as this argument. A translation model's has two ways to encode.
    target_argument: str
    counts: Counter[str] = field(default_factory=Counter)

    def inputs(self, texts: Sequence[str]) -> list[Ids]:
        limit, whole = self.settings.input_length, self.encode("text", texts)
        if self.is_causal:
            # A prompt keeps its end, which says that the response is to follow.
            cut = [ids[-limit:] or [self.tokenizer.eos_token_id] for ids in whole]
        else:
            cut = self._cut("text", texts, whole, limit)
        return self._counted("input", texts, whole, cut)

    def targets(self, texts: Sequence[str]) -> list[Ids]:
        limit, argument = self.settings.target_length, self.target_argument
        if self.is_causal:
            bare = self.encode(argument, texts, add_special_tokens=False)
            whole = [[*ids, self.tokenizer.eos_token_id] for ids in bare]
            return self._counted("target", texts, whole, [ids[:limit] for ids in whole])
        whole = self.encode(argument, texts)
        return self._counted("target", texts, whole, self._cut(argument, texts, whole, limit))

    def encode(self, argument: str, texts: Sequence[str], **options: Any) -> list[Ids]:
        encoded = self.tokenizer(**{argument: list(texts)}, verbose=False, **options)
        return list(encoded["input_ids"])

    def _cut(self, argument: str, texts: Sequence[str], whole: list[Ids], limit: int) -> list[Ids]:
        """Has the tokenizer cut long texts, since it knows the special tokens that must stay."""
        options = {"truncation": True, "max_length": limit}
        return [
            ids if len(ids) <= limit else self.encode(argument, [text], **options)[0]
            for text, ids in zip(texts, whole, strict=True)
        ]

    def _counted(
        self, side: str, texts: Sequence[str], whole: list[Ids], cut: list[Ids]
    ) -> list[Ids]:
        lost = [max(0, len(a) - len(b)) for a, b in zip(whole, cut, strict=True)]
        self.counts[f"{side}s"] += len(cut)
        self.counts[f"{side}s_empty"] += sum(not text.strip() for text in texts)
        self.counts[f"{side}s_truncated"] += sum(map(bool, lost))
        self.counts[f"{side}_tokens_cut"] += sum(lost)
        if (unknown := self.tokenizer.unk_token_id) != self.tokenizer.eos_token_id:
            self.counts["unknown_tokens"] += sum(ids.count(unknown) for ids in cut)
        return cut


def loss_warnings(what: str, counts: dict[str, int]) -> list[str]:
    """Gives warnings about text that was cut, became <unk>, or was empty."""
    warnings = [
        f"{what}: {counts[f'{side}s_truncated']:,} of {counts[f'{side}s']:,} {side}s are longer "
        f"than {side}_length, and lose {counts[f'{side}_tokens_cut']:,} tokens in all"
        for side in ("input", "target")
        if counts.get(f"{side}s_truncated")
    ]
    if unknown := counts.get("unknown_tokens"):
        warnings.append(
            f"{what}: the base's tokenizer has made {unknown:,} stretches of text <unk>"
        )
    for side in ("inputs", "targets"):
        if empty := counts.get(f"{side}_empty"):
            warnings.append(f"{what}: {empty:,} of {counts[side]:,} {side} are empty")
    return warnings
