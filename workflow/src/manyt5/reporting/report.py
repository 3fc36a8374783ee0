"""`results/report.html`, one page with nothing to fetch; and `results/scores.tsv`."""

import time
from pathlib import Path

import jinja2

from manyt5.campaign.files import write_atomically
from manyt5.campaign.history import read_metrics
from manyt5.campaign.progress import duration_text
from manyt5.campaign.records import fingerprint
from manyt5.campaign.scores import Score, read_scores
from manyt5.campaign.specs import RANK_RULES
from manyt5.campaign.stages import Graph, ModelStages
from manyt5.reporting import charts, units
from manyt5.reporting.activity import Activity
from manyt5.reporting.curves import read_curves
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.plan import make_plan
from manyt5.reporting.status import model_statuses
from manyt5.reporting.tables import tsv_text


def _state_of(graph: Graph) -> str:
    """Changes when a model is added, removed or scored."""
    return fingerprint({stage.spec.label: stage.manifest for stage in graph.evaluations})


def report_is_current(graph: Graph) -> bool:
    path, table = graph.campaign.results.report, graph.campaign.results.score_table
    if not (path.exists() and table.exists()) or any(stage.is_pending for stage in graph.goals):
        return False
    with path.open("rb") as file:
        return _state_of(graph).encode() in file.read(1_000)


def write_report(forecast: Forecast, activity: Activity) -> Path:
    campaign, plan = forecast.campaign, make_plan(forecast)
    models = []
    for entry, status in zip(plan["models"], model_statuses(forecast, activity), strict=True):
        stages = forecast.graph.trained[status.name]
        shards = [forecast.graph.shards[code] for code in entry["languages"]]
        notes = [s.manifest["warnings"] for s in [*shards, *stages.all] if s.manifest]
        models.append(
            {
                "plan": entry,
                "status": status,
                "curves": read_curves(read_metrics(stages.train.spec.folder), status.steps),
                "tokenizer": stages.tokenizer.manifest if isinstance(stages, ModelStages) else None,
                "warnings": [*entry["warnings"], *(note for each in notes for note in each)],
            }
        )
    scores = [
        {"model": name, **score._asdict()}
        for name in forecast.graph.later.evaluations
        for score in read_scores(campaign.results.scores(name))
    ]
    table = tsv_text(scores, columns=["model", *Score._fields])
    write_atomically(campaign.results.score_table, table.encode(errors="replace"))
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
        scores=[score for score in scores if not score["subset"]],
        language_names={code: each.row.name for code, each in campaign.languages.items()},
        on_cpus=campaign.hardware.accelerator == "cpu",
        billing=forecast.billed_per_device_hour,
        accounted_core_hours=sum(
            job.core_hours or 0
            for (rule, _), job in activity.jobs.items()
            if rule not in RANK_RULES
        ),
        slurm_error=activity.slurm_error,
        chart_size=(charts.WIDTH, charts.HEIGHT),
    )
    write_atomically(campaign.results.report, page.encode(errors="replace"))
    return campaign.results.report
