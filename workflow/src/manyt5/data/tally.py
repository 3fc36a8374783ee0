"""Accounts for every record of a file, and draws the sample."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from manyt5.data.hashing import HASH_RANGE, key_of, random_bits

_FAULTS_KEPT = 10


@dataclass
class Tally:
    name: str
    documents_read: int = 0
    documents_not_sampled: int = 0
    documents_malformed: int = 0
    first_faults: list[str] = field(default_factory=list)
    share_of_file_read: float = 0.0

    def draw(self, records: int, rate: float, seed: int) -> NDArray[np.intp]:
        """Which of the next `records` are taken. Each has the chance `rate`."""
        first = self.documents_read
        self.documents_read += records
        if rate >= 1:
            return np.arange(records)
        # Without its suffixes, so that another format or compression gives the same sample.
        path = PurePosixPath(self.name)
        key = key_of("sample", seed, str(path.parent), path.name.split(".")[0])
        bits = random_bits(key, np.arange(first, first + records))
        taken = np.flatnonzero(bits < np.uint64(rate * HASH_RANGE))
        self.documents_not_sampled += records - len(taken)
        return taken

    def reject(self, position: str, cause: str) -> None:
        self.documents_malformed += 1
        if len(self.first_faults) < _FAULTS_KEPT:
            self.first_faults.append(f"{self.name} {position}: {cause}")
