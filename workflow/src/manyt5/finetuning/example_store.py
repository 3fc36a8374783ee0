"""A split's tokenized examples lie on disk. The first rank writes them, and all ranks map them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from manyt5.data.corruption import Batch
from manyt5.files.storage import write_atomically
from manyt5.finetuning.encoding import PairEncoder
from manyt5.recipe.vocabulary import IGNORED
from manyt5.sources.tasks import Pair

_PAIRS_AT_A_TIME = 1_000
_TYPE = np.dtype("<i4")


def write_examples(
    stem: Path, tasks: Mapping[str, Iterable[Pair]], encoder: PairEncoder
) -> dict[str, int]:
    """Writes the examples task after task, and gives the number in each."""
    ids, lengths, counts = bytearray(), bytearray(), dict.fromkeys(tasks, 0)
    for name, pairs in ((name, iter(pairs)) for name, pairs in tasks.items()):
        while some := list(islice(pairs, _PAIRS_AT_A_TIME)):
            inputs, targets = zip(*some, strict=True)
            rows = list(chain(*zip(encoder.inputs(inputs), encoder.targets(targets), strict=True)))
            ids += np.fromiter(chain(*rows), _TYPE).tobytes()
            lengths += np.fromiter(map(len, rows), _TYPE).tobytes()
            counts[name] += len(some)
    write_atomically(stem.with_suffix(".ids"), bytes(ids))
    write_atomically(stem.with_suffix(".lengths"), bytes(lengths))
    return counts


class ExampleStore:
    def __init__(self, stem: Path, is_causal: bool, pad_id: int) -> None:
        self._is_causal, self._pad_id = is_causal, pad_id
        lengths = np.fromfile(stem.with_suffix(".lengths"), _TYPE).astype(np.int64)
        self._ids = np.memmap(stem.with_suffix(".ids"), _TYPE, "r") if len(lengths) else lengths
        self._starts = (np.cumsum(lengths) - lengths)[::2]
        # These are the lengths of each example's input and target.
        self.lengths = lengths.reshape(-1, 2)
        # These are the lengths of the rows that get padded. A causal model reads both in one row.
        self.widths: NDArray[np.int64] = (
            self.lengths.sum(1, keepdims=True) - 1 if is_causal else self.lengths
        )

    def batch(self, examples: Sequence[int] | NDArray[np.intp]) -> Batch:
        """Gives the examples as a padded batch.

        With no examples it gives a row that has no loss, since every rank must take every
        micro-step.
        """
        rows = list(examples) or [int(self.widths.sum(1).argmin())]
        widths = self.widths[rows]
        inputs = np.full((len(rows), widths[:, 0].max()), self._pad_id, dtype=np.int64)
        targets = np.full((len(rows), widths[:, -1].max()), IGNORED, dtype=np.int64)
        for row, example in enumerate(rows):
            start, (read, written) = self._starts[example], self.lengths[example]
            inputs[row, : widths[row, 0]] = self._ids[start : start + widths[row, 0]]
            first = read - 1 if self._is_causal else 0
            if len(examples):
                targets[row, first : first + written] = self._ids[start + read :][:written]
        return Batch(inputs, targets, np.arange(inputs.shape[1]) < widths[:, :1])
