"""Each language's share of a model's text, and which language each example comes from."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, field

_WEIGHT_RESOLUTION = 2**48


def temperature_shares(characters: Mapping[str, float], alpha: float) -> dict[str, float]:
    weights = {language: size**alpha for language, size in characters.items()}
    total = sum(weights.values())
    return {language: weight / total for language, weight in weights.items()}


@dataclass(order=True)
class _Branch:
    weight: int
    language: str
    halves: tuple["_Branch", "_Branch"] | None = field(default=None, compare=False)


class Interleaving:
    """Deals example numbers out to languages, with no state.

    Each branch of a Huffman tree splits its examples between its halves by rounding, which is off
    by half an example at most. An inner branch holds at most two thirds of its parent's weight,
    so these errors sum to under two examples for any language at any point of the run.
    """

    def __init__(self, shares: Mapping[str, float]) -> None:
        branches = [
            _Branch(max(1, round(share * _WEIGHT_RESOLUTION)), language)
            for language, share in shares.items()
        ]
        heapq.heapify(branches)
        while len(branches) > 1:
            light, heavy = heapq.heappop(branches), heapq.heappop(branches)
            joined = _Branch(light.weight + heavy.weight, light.language, (light, heavy))
            heapq.heappush(branches, joined)
        self._root = branches[0]

    def locate(self, example: int) -> tuple[str, int]:
        """The language of a run's `example`, and its number among that language's examples."""
        branch = self._root
        while branch.halves:
            light, heavy = branch.halves
            light_before, remainder = divmod(
                example * light.weight + branch.weight // 2, branch.weight
            )
            if remainder + light.weight >= branch.weight:
                branch, example = light, light_before
            else:
                branch, example = heavy, example - light_before
        return branch.language, example
