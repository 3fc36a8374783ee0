"""This module writes `metrics.jsonl` and TensorBoard's events, with each step only once."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from manyt5.files.storage import write_atomically
from manyt5.results.history import read_metrics
from manyt5.results.paths import METRICS


class MetricsWriter:
    def __init__(self, train_folder: Path, resumed_step: int) -> None:
        # Steps after the checkpoint are about to be taken again.
        kept = [row for row in read_metrics(train_folder) if row["step"] <= resumed_step]
        write_atomically(train_folder / METRICS, b"".join(map(_line, kept)))
        self._file = (train_folder / METRICS).open("ab", buffering=0)
        self._events = SummaryWriter(train_folder / "tensorboard", purge_step=resumed_step + 1)

    def write(self, step: int, values: Mapping[str, Any]) -> None:
        self._file.write(_line({"step": step, **values}))
        for tag, value in _scalars(values):
            self._events.add_scalar(tag, value, step)

    def flush(self) -> None:
        os.fsync(self._file.fileno())
        self._events.flush()

    def close(self) -> None:
        self._file.close()
        self._events.close()


def _line(row: Mapping[str, Any]) -> bytes:
    return json.dumps(_without_non_finite(row)).encode() + b"\n"


def _without_non_finite(value: Any) -> Any:
    """Replaces NaN and infinity by None, since JSON has neither."""
    if isinstance(value, Mapping):
        return {key: _without_non_finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _scalars(values: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}/{name}", item) for name, item in value.items())
        elif value is not None:
            yield key, value
