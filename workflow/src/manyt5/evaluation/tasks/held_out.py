"""This task is the loss on held-out text.

Blanks are placed by characters, so every model gets the same ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, Any

from manyt5.data.hashing import key_of, random_bits
from manyt5.data.shards import INDEX, VALIDATION, Shards
from manyt5.recipe.scripts import is_unspaced
from manyt5.results.records import Identity, Record, fingerprint
from manyt5.settings.evaluation import EvaluationSettings
from manyt5.stages.evaluation_task import EvaluationTask, Found, Scores, TaskData
from manyt5.stages.shard import ShardStage

if TYPE_CHECKING:
    from manyt5.evaluation.blank_filling import BlankFiller, Span
    from manyt5.stages.graph import Graph

# Two words in every thirteen are hidden, which is about T5's 15% in spans of about three tokens.
_HIDDEN_WORDS, _WORDS_PER_BLANK = 2, 13
# An <unk> costs a few bits whatever it stands for, which would flatter the model.
_MOST_UNKNOWN_SHARE = 0.01


class HeldOut(EvaluationTask):
    name = "held_out"
    title = "Held-out text"
    is_always_reported = True

    def find(self, graph: Graph, model: str, language: str) -> Found | str:
        if language not in graph.campaign.used_languages:
            return "no shards"
        shards = graph.get(ShardStage, language)
        data = TaskData(version=[shards.spec.fingerprint, self._sample], path=shards.spec.folder)
        # Purged shards are not made again for the sake of their few held-out documents.
        return Found(data, [] if language in graph.campaign.trained_languages else [shards])

    def forward_passes(self, data: TaskData) -> tuple[float, int, int]:
        tokens = self.settings.passage_characters // 3
        return self.settings.held_out_passages, tokens, tokens // 4

    @classmethod
    def score(
        cls, data: TaskData, model: Callable[[], BlankFiller], settings: EvaluationSettings
    ) -> Scores:
        record = Record.read(data.path)
        is_planned = record and fingerprint(record.identity) == data.version[0]
        if not is_planned or not all((data.path / name).exists() for name in (INDEX, VALIDATION)):
            return "its shards are gone"
        with Shards(data.path) as shards:
            documents = [document.decode() for document in shards.validation_documents()]
        return score_held_out(model(), documents, settings) or "too little held-out text"

    def identity(self, data: Mapping[str, TaskData]) -> Identity:
        """Gives the task's part of the evaluation's identity, under the first release's keys."""
        texts = {language: each.version[0] for language, each in data.items()}
        return {"passages": self._sample, "text_fingerprints": texts}

    @property
    def _sample(self) -> list[int]:
        return [self.settings.held_out_passages, self.settings.passage_characters]


TASK = HeldOut


def score_held_out(
    filler: BlankFiller, documents: Sequence[str], settings: EvaluationSettings
) -> dict[str, Any] | None:
    """Gives the loss on words hidden in the documents, or None if they are too short for that."""
    # The documents take turns, so that one long document cannot be the whole sample.
    in_turns = zip_longest(*(_passages(text, settings.passage_characters) for text in documents))
    examples, hidden_bytes = [], 0
    for passage in islice(filter(None, chain.from_iterable(in_turns)), settings.held_out_passages):
        tokenized, spans = filler.tokenize(passage), list[tuple[int, int]]()
        for span in filter(None, map(tokenized.tokens_over, hidden_characters(passage))):
            if len(spans) + 1 < len(filler.sentinels) and span[0] > (spans[-1][1] if spans else 0):
                spans.append(span)
                start, stop = tokenized.characters[span[0]][0], tokenized.characters[span[1] - 1][1]
                # Tokenizers differ in whether a word's offsets include the space before it.
                hidden_bytes += len(passage[start:stop].strip().encode())
        examples += [filler.blanked(tokenized.ids, spans)] if spans else []
    if not hidden_bytes:
        return None
    nats, targets = sum(filler.losses(examples)), [t for e in examples for t in e.targets[1:]]
    unknown_share = targets.count(filler.unknown_id) / len(targets)
    is_comparable = unknown_share <= _MOST_UNKNOWN_SHARE
    return {
        "loss": nats / len(targets),
        "bits_per_byte": nats / math.log(2) / hidden_bytes if is_comparable else None,
        "bytes": hidden_bytes,
        "unknown_share": unknown_share,
    }


def hidden_characters(passage: str) -> list[Span]:
    """Gives the spans of characters to hide in a passage, which depend on its text alone."""
    words = list(_words(passage))
    firsts = range(0, len(words), _WORDS_PER_BLANK)
    blanks = []
    for first, bits in zip(firsts, random_bits(key_of("held out", passage), firsts), strict=True):
        # A blank never takes a stretch's first or last word, so that it has text around it.
        room = min(_WORDS_PER_BLANK, len(words) - first) - _HIDDEN_WORDS - 1
        if room > 0:
            start = first + 1 + int(bits) % room
            blanks.append((words[start][0], words[start + _HIDDEN_WORDS - 1][1]))
    return blanks


def _words(text: str) -> Iterator[Span]:
    """Gives each word's span. In a script without spaces, two characters stand for a word."""
    start = 0
    for position, character in enumerate(text + " "):
        if character.isspace() or (is_unspaced(character) and position - start >= 2):
            if position > start:
                yield start, position
            start = position + character.isspace()


def _passages(text: str, characters: int) -> Iterator[str]:
    while text:
        is_last = len(text) <= characters
        gap = -1 if is_last else text.rfind(" ", characters // 2, characters)
        stop = gap if gap > 0 else characters
        yield text[:stop]
        text = text[stop:].lstrip(" ")
