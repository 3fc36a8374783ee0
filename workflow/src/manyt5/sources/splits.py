"""This module tells from their names which of a corpus's files are validation or test splits."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

Split = Literal["train", "validation", "test split"]

# These are the words by which Hugging Face's datasets library knows the splits.
_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test split"),
}
_ANY_SPLIT_WORD = re.compile("val|dev|test", re.IGNORECASE)
# A shard's number and hash say nothing about what it holds.
_NUMBERING = re.compile(r"\d+-of-\d+(-[0-9a-f]{8,})?")
_WORD = re.compile(r"[^\W\d_]+")
_FIRST_RELEASE_S_VALIDATION = re.compile(
    r"(^|[/._-])(validation|valid|val|dev)([/._\d-]|$)", re.IGNORECASE
)


@dataclass(frozen=True)
class Reading:
    split: Split
    # This is True if the name could also be meant the other way.
    is_doubtful: bool = False


def read_names(names: Collection[str]) -> dict[str, Reading]:
    """Gives a reading of each name that has the word of a validation or test split.

    The names are paths within a corpus, without their endings.
    """
    marked = [name for name in names if _ANY_SPLIT_WORD.search(name)]
    splits_by_rest: dict[tuple[str, ...], set[Split]] = {}
    for name in names if marked else ():
        words = _words(name)
        splits_by_rest.setdefault(_rest(words), set()).add((_splits(words) or ["train"])[-1])
    readings = {name: _reading(name, splits_by_rest) for name in marked}
    return {name: reading for name, reading in readings.items() if reading}


def _reading(name: str, splits_by_rest: dict[tuple[str, ...], set[Split]]) -> Reading | None:
    words, parts = _words(name), [_words(part) for part in name.split("/")]
    held_out = [split for split in _splits(words) if split != "train"]
    if not held_out:
        return None
    # A file or folder has no other name, as in `dev.jsonl` and `test/news.txt`.
    for splits in (_splits(part) for part in parts if not _rest(part)):
        if splits and splits[-1] != "train":
            return Reading(splits[-1])
    # Another file differs only in its split, as `x_train.txt` does from `x_dev.txt`.
    if len(splits_by_rest[_rest(words)]) > 1 and _splits(words)[-1] != "train":
        return Reading(held_out[-1])
    ends = _splits([part[-1] for part in parts if part])
    return Reading(ends[-1] if ends else "train", is_doubtful=True)


def _words(name: str) -> list[str]:
    return _WORD.findall(_NUMBERING.sub(" ", name.lower()))


def _splits(words: list[str]) -> list[Split]:
    return [_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS]


def _rest(words: list[str]) -> tuple[str, ...]:
    return tuple(word for word in words if word not in _SPLIT_WORDS)


def first_release_s_validation(names: Collection[str]) -> list[str]:
    """Gives those of the files in use that the first release took for the validation split."""
    return sorted(filter(_FIRST_RELEASE_S_VALIDATION.search, names)) if len(names) > 1 else []
