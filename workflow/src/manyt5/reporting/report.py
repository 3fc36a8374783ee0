"""`results/report.html`: one page, with nothing to fetch."""

import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from manyt5.campaign.errors import UserError
from manyt5.campaign.files import write_atomically
from manyt5.campaign.history import read_metrics
from manyt5.campaign.progress import duration_text
from manyt5.campaign.records import fingerprint
from manyt5.campaign.stages import Graph
from manyt5.reporting import charts, units
from manyt5.reporting.activity import Activity
from manyt5.reporting.curves import read_curves
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.plan import make_plan
from manyt5.reporting.status import model_statuses


def _state_of(graph: Graph) -> str:
    """Changes when a model is added, removed or finished."""
    exports = {name: stages.export.manifest for name, stages in graph.models.items()}
    return fingerprint(exports)


def report_is_current(graph: Graph) -> bool:
    path = graph.campaign.results.report
    if not path.exists() or any(stage.is_pending for stage in graph.exports):
        return False
    with path.open("rb") as file:
        return _state_of(graph).encode() in file.read(1_000)


def write_report(forecast: Forecast, activity: Activity) -> Path:
    campaign, plan = forecast.campaign, make_plan(forecast)
    models = []
    for entry, status in zip(plan["models"], model_statuses(forecast, activity), strict=True):
        stages = forecast.graph.models[status.name]
        shards = [forecast.graph.shards[code] for code in entry["languages"]]
        notes = [s.manifest["warnings"] for s in [*shards, *stages.all] if s.manifest]
        models.append(
            {
                "plan": entry,
                "status": status,
                "curves": read_curves(read_metrics(stages.train.spec.folder), status.steps),
                "tokenizer": stages.tokenizer.manifest,
                "scores": list(_scores(campaign.results.scores(status.name))),
                "warnings": [*entry["warnings"], *(note for each in notes for note in each)],
            }
        )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("manyt5.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "amount": units.amount_text,
        "short": units.count_text,
        "duration": duration_text,
        "grouped": "{:,}".format,
        "percent": "{:.1%}".format,
    }
    page = environment.get_template("report.html").render(
        state=_state_of(forecast.graph),
        folder=Path.cwd().name,
        written_at=time.strftime("%Y-%m-%d %H:%M"),
        plan=plan,
        models=models,
        language_names={code: each.row.name for code, each in campaign.languages.items()},
        on_cpus=campaign.hardware.accelerator == "cpu",
        billing=forecast.billed_per_device_hour,
        accounted_core_hours=sum(
            job.core_hours or 0 for (rule, _), job in activity.jobs.items() if rule != "train"
        ),
        slurm_error=activity.slurm_error,
        chart_size=(charts.WIDTH, charts.HEIGHT),
    )
    write_atomically(campaign.results.report, page.encode(errors="replace"))
    return campaign.results.report


def _scores(path: Path) -> Iterator[tuple[str, str, str, float]]:
    """Task, language, measure and value, from a model's `scores.json` if it has one."""
    try:
        tasks = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise UserError(f"{path} is not JSON ({error}); mend or remove it") from None
    for task, languages in _items(tasks):
        for language, measures in _items(languages):
            numbers = ((k, v) for k, v in _items(measures) if isinstance(v, int | float))
            yield from ((task, language, *number) for number in numbers)


def _items(value: Any) -> list[tuple[str, Any]]:
    return list(value.items()) if isinstance(value, Mapping) else []
