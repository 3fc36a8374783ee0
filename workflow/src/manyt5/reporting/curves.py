"""The report reads its curves and their summaries from a training's metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from manyt5.reporting.charts import Chart, line_chart
from manyt5.results.history import overfits_after, series


@dataclass(frozen=True)
class Curves:
    losses: Chart | None
    speeds: Chart | None
    validation_loss: float | None
    overfits_after_step: int | None
    share_of_peak: float | None


def read_curves(rows: Sequence[Mapping[str, Any]], steps: int) -> Curves:
    training, validation = series(rows, "loss"), series(rows, "validation_loss")
    shares = [share for _, share in series(rows, "share_of_peak")]
    return Curves(
        losses=line_chart({"training": training, "validation": validation}, steps),
        speeds=line_chart({"speed": series(rows, "tokens_per_second")}, steps, from_zero=True),
        validation_loss=validation[-1][1] if validation else None,
        overfits_after_step=overfits_after(rows),
        share_of_peak=median(shares) if shares else None,
    )
