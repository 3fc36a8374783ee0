"""This module works out the lengths of T5's span corruption."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cache

from manyt5.recipe import RecipeError

_MAX_RAW_TOKENS_PER_INPUT_TOKEN = 1_000


@dataclass(frozen=True)
class SpanLengths:
    """These lengths say how many tokens one example reads, hides and shows."""

    raw_length: int
    noise_tokens: int
    spans: int

    @property
    def input_length(self) -> int:
        """Counts the kept tokens, a sentinel for each span, and EOS."""
        return self.raw_length - self.noise_tokens + self.spans + 1

    @property
    def target_length(self) -> int:
        return self.noise_tokens + self.spans + 1

    @property
    def mean_target_length(self) -> float:
        return self.target_length


@cache
def span_lengths(input_length: int, noise_density: float, mean_span_length: float) -> SpanLengths:
    """Gives the lengths for the longest raw text whose corrupted form fills `input_length`."""

    def corrupt(raw_length: int) -> SpanLengths:
        noise_tokens = min(max(round(raw_length * noise_density), 1), raw_length - 1)
        return SpanLengths(raw_length, noise_tokens, max(round(noise_tokens / mean_span_length), 1))

    # A longer text never has a shorter corrupted form.
    longer = range(input_length, _MAX_RAW_TOKENS_PER_INPUT_TOKEN * input_length)
    fitting = bisect_right(longer, input_length, key=lambda raw: corrupt(raw).input_length)
    if fitting == len(longer):
        raise RecipeError(
            f"noise_density {noise_density} with mean_span_length {mean_span_length} passes the "
            f"limit of {_MAX_RAW_TOKENS_PER_INPUT_TOKEN:,} tokens of text for each input token; "
            "lower the density"
        )
    lengths = corrupt(input_length - 1 + fitting)
    if lengths.spans > lengths.raw_length - lengths.noise_tokens:
        raise RecipeError(
            f"noise_density {noise_density} with mean_span_length {mean_span_length} leaves too "
            f"few tokens to separate {lengths.spans} spans; lower the density or lengthen the spans"
        )
    return lengths
