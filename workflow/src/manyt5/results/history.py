"""A training's history is what it has logged: its metrics and its attempts."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from manyt5.files.storage import read_json, write_json
from manyt5.results.paths import METRICS

_ATTEMPTS = "attempts.json"
# Smaller rises of the validation loss are taken for noise.
_OVERFITTING_RISE = 0.02


class Attempt(BaseModel):
    """An attempt is one start of a training's processes.

    Unlike the metrics, it stays on record when its last steps have to be redone.
    """

    site: str
    accelerator: str
    slurm_job: str | None
    layout: dict[str, Any]
    first_step: int
    last_step: int
    seconds: float = 0.0
    updated_at: float = 0.0
    tokens_per_second: float | None = None

    @property
    def devices(self) -> int:
        return int(self.layout["devices"])


def read_attempts(train_folder: Path) -> list[Attempt]:
    content = read_json(train_folder / _ATTEMPTS) or {"attempts": []}
    return [Attempt.model_validate(attempt) for attempt in content["attempts"]]


def write_attempts(train_folder: Path, attempts: list[Attempt]) -> None:
    write_json(train_folder / _ATTEMPTS, {"attempts": [each.model_dump() for each in attempts]})


def read_metrics(train_folder: Path, last_bytes: int | None = None) -> list[dict[str, Any]]:
    """Gives the logged rows, without a line that a kill or the start of `last_bytes` has cut."""
    try:
        with (train_folder / METRICS).open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - last_bytes) if last_bytes else 0)
            lines = file.read().splitlines()
    except FileNotFoundError:
        return []
    rows = []
    for line in lines:
        try:
            rows.append(json.loads(line))
        except ValueError:
            continue
    return [row for row in rows if isinstance(row, dict) and "step" in row]


def series(rows: Sequence[Mapping[str, Any]], key: str) -> list[tuple[int, float]]:
    """Gives the step and value of each row that has a value for `key`."""
    return [(row["step"], row[key]) for row in rows if row.get(key) is not None]


def overfits_after(rows: Sequence[Mapping[str, Any]]) -> int | None:
    """Gives the best step, if the validation loss has risen since while the training loss fell."""
    training, validation = series(rows, "loss"), series(rows, "validation_loss")
    if not validation:
        return None
    best_step, best_loss = min(validation, key=lambda point: point[1])
    before = [loss for step, loss in training if step <= best_step][-10:]
    after = [loss for step, loss in training if step > best_step][-10:]
    has_risen = validation[-1][1] > best_loss * (1 + _OVERFITTING_RISE)
    is_still_fitting = before and after and fmean(after) < fmean(before)
    return best_step if has_risen and is_still_fitting else None


def overfitting_warning(rows: Sequence[Mapping[str, Any]]) -> str | None:
    if (step := overfits_after(rows)) is None:
        return None
    return (
        f"overfitting: since step {step:,} the validation loss has risen while the training loss "
        "has fallen"
    )
