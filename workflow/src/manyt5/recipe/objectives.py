"""An objective says what a model is asked to predict, and how long its rows are."""

from dataclasses import dataclass
from functools import cached_property

from manyt5.recipe.mixing import Interleaving
from manyt5.recipe.spans import SpanLengths

USUAL_SENTINELS = 100


@dataclass(frozen=True)
class PrefixLengths:
    """These are the lengths of prefix language modelling, which cuts text at a random place.

    The head is the input and the tail is the target; each gets EOS.
    """

    raw_length: int

    @property
    def input_length(self) -> int:
        return self.raw_length

    @property
    def target_length(self) -> int:
        return self.raw_length

    @property
    def mean_target_length(self) -> float:
        return self.raw_length / 2 + 1


Lengths = SpanLengths | PrefixLengths


@dataclass(frozen=True)
class Objectives:
    """This holds one objective or several, with their shares of the examples.

    Rows are as long as the longest objective needs.
    """

    parts: tuple[Lengths, ...]
    shares: tuple[float, ...] = (1.0,)

    @property
    def input_length(self) -> int:
        return max(part.input_length for part in self.parts)

    @property
    def target_length(self) -> int:
        return max(part.target_length for part in self.parts)

    @property
    def raw_length(self) -> int:
        return max(part.raw_length for part in self.parts)

    @property
    def mean_raw_length(self) -> float:
        return sum(p.raw_length * share for p, share in zip(self.parts, self.shares, strict=True))

    @property
    def mean_target_length(self) -> float:
        pairs = zip(self.parts, self.shares, strict=True)
        return sum(part.mean_target_length * share for part, share in pairs)

    @property
    def sentinels(self) -> int:
        """Gives the number of sentinels that the vocabulary must hold."""
        spans = (part.spans for part in self.parts if isinstance(part, SpanLengths))
        return max([USUAL_SENTINELS, *spans])

    @property
    def pads_inputs(self) -> bool:
        return any(isinstance(part, PrefixLengths) for part in self.parts)

    def stretch(self, number: int) -> tuple[int, Lengths]:
        """Gives where example `number` starts in the text, and its objective.

        A text is cut into examples end to end.
        """
        if len(self.parts) == 1:
            return number * self.parts[0].raw_length, self.parts[0]
        before = self._interleaving.counts(number)
        start = sum(count * self.parts[part].raw_length for part, count in before.items())
        return start, self.parts[self._interleaving.locate(number)[0]]

    @cached_property
    def _interleaving(self) -> Interleaving[int]:
        return Interleaving(dict(enumerate(self.shares)))
