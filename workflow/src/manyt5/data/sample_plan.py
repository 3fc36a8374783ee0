"""How much of a corpus to take, decided from a look at its size."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from math import sqrt

import numpy as np

from manyt5.campaign.corpus import CorpusFile
from manyt5.campaign.settings import TextSettings
from manyt5.data.readers import Reader
from manyt5.data.tally import Tally

_FILES_LOOKED_AT = 8
_CHARACTERS_LOOKED_AT = 2 * 10**6
_DOCUMENTS_LOOKED_AT = 20_000
# The heads of files are not a sample, so more is taken than they suggest, and then trimmed.
_MARGIN = 1.15
_LEAST_CANDIDATES = 20


@dataclass(frozen=True)
class Size:
    documents: float
    characters: float


@dataclass(frozen=True)
class SamplePlan:
    """Each record is taken with the chance `rate`.

    A text whose hash lies in the lowest `candidate_share` of all hashes may become validation.
    """

    rate: float
    candidate_share: float


def estimate_size(reader: Reader, files: Sequence[CorpusFile]) -> Size:
    """Scales the heads of some files up by stored bytes, for each kind of file on its own."""
    kinds: dict[str, list[CorpusFile]] = {}
    for file in files:
        kinds.setdefault(file.name.rpartition(".")[2], []).append(file)
    documents = characters = 0.0
    for alike in kinds.values():
        ends = np.cumsum([file.stored_bytes for file in alike])
        points = ends[-1] * (np.arange(_FILES_LOOKED_AT) + 0.5) / _FILES_LOOKED_AT
        few = len(alike) <= _FILES_LOOKED_AT
        chosen = alike if few else [alike[i] for i in np.unique(np.searchsorted(ends, points))]
        sizes = [_estimate_file(reader, file) for file in chosen]
        scale = float(ends[-1]) / max(1, sum(file.stored_bytes for file in chosen))
        documents += scale * sum(size.documents for size in sizes)
        characters += scale * sum(size.characters for size in sizes)
    return Size(documents, characters)


def _estimate_file(reader: Reader, file: CorpusFile) -> Size:
    tally, characters = Tally(file.name), 0
    with closing(reader.batches(tally)) as batches:
        for texts in batches:
            characters += sum(map(len, texts))
            if characters >= _CHARACTERS_LOOKED_AT or tally.documents_read >= _DOCUMENTS_LOOKED_AT:
                break
    share = tally.share_of_file_read
    return Size(tally.documents_read / share, characters / share)


def plan_sample(size: Size, settings: TextSettings, needs_validation: bool) -> SamplePlan:
    characters, documents = max(size.characters, 1), max(size.documents, 1)
    share = settings.sample_characters / characters
    rate = min(1.0, share * (_MARGIN + 5 / sqrt(share * documents)))
    validation_share = min(
        settings.validation_share, settings.validation_characters / (rate * characters)
    )
    candidate_share = max(2 * validation_share, _LEAST_CANDIDATES / (rate * documents))
    return SamplePlan(rate, min(1.0, candidate_share) if needs_validation else 0.0)
