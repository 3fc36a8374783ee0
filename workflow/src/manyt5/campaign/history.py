"""Reads what a training has logged: its metrics, and its attempts."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from manyt5.campaign.files import read_json, write_json
from manyt5.campaign.paths import METRICS

_ATTEMPTS = "attempts.json"


class Attempt(BaseModel):
    """One start of the ranks. Unlike metrics, it stays when its last steps have to be redone."""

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
    """Passes over a line that a kill, or the start of `last_bytes`, has cut."""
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
