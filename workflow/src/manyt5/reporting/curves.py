"""What the report reads from a training's metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from manyt5.reporting.charts import Chart, Point, line_chart

# Smaller rises of the validation loss are taken for noise.
_OVERFITTING_RISE = 0.02


@dataclass(frozen=True)
class Curves:
    losses: Chart | None
    speeds: Chart | None
    validation_loss: float | None
    overfits_after_step: int | None
    share_of_peak: float | None


def _series(rows: Sequence[Mapping[str, Any]], key: str) -> list[Point]:
    return [(row["step"], row[key]) for row in rows if row.get(key) is not None]


def _overfits_after(training: list[Point], validation: list[Point]) -> int | None:
    """The best step, if the validation loss has risen since while the training loss fell."""
    if not validation:
        return None
    best_step, best_loss = min(validation, key=lambda point: point[1])
    before = [loss for step, loss in training if step <= best_step][-10:]
    after = [loss for step, loss in training if step > best_step][-10:]
    has_risen = validation[-1][1] > best_loss * (1 + _OVERFITTING_RISE)
    is_still_fitting = before and after and fmean(after) < fmean(before)
    return int(best_step) if has_risen and is_still_fitting else None


def read_curves(rows: Sequence[Mapping[str, Any]], steps: int) -> Curves:
    training, validation = _series(rows, "loss"), _series(rows, "validation_loss")
    shares = [share for _, share in _series(rows, "share_of_peak")]
    return Curves(
        losses=line_chart({"training": training, "validation": validation}, steps),
        speeds=line_chart({"speed": _series(rows, "tokens_per_second")}, steps, from_zero=True),
        validation_loss=validation[-1][1] if validation else None,
        overfits_after_step=_overfits_after(training, validation),
        share_of_peak=median(shares) if shares else None,
    )
