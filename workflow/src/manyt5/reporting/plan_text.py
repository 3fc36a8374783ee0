"""This module shows the plan as a table and as TSV."""

from collections.abc import Callable, Mapping
from typing import Any

from manyt5.forecast.estimates import weakest
from manyt5.reporting.tables import terminal_table, tsv_text
from manyt5.reporting.units import amount_text, bytes_text, count_text

_MARKS = {"given": "", "assumed": "~", "measured": "*"}
_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "parameters": ("weights", count_text),
    "sequences_per_step": ("batch\nseqs", "{:,}".format),
    "tokens_per_step": ("batch\ntokens", count_text),
    "sequences_per_device": ("micro-\nbatch", "{:,}".format),
    "accumulation_steps": ("accum.", "{:,}".format),
    "steps": ("steps", "{:,}".format),
    "input_tokens": ("tokens", count_text),
    "epochs": ("epochs", amount_text),
    "memory_gib_per_device": ("GiB/\ndevice", amount_text),
    "wall_hours": ("wall\nhours", amount_text),
    "segments": ("seg-\nments", "{:,}".format),
    "device_hours": ("device\nhours", amount_text),
    "billed_gpu_hours": ("billed\nGPU-h", amount_text),
    "core_hours": ("core\nhours", amount_text),
    "disk_bytes": ("disk", bytes_text),
    "files": ("files", "{:,}".format),
}


def _cell(entry: Mapping[str, Any], key: str, show: Callable[[float], str]) -> str:
    return _MARKS[entry["basis"][key]] + show(entry[key]) if key in entry else ""


def _with_epochs(model: Mapping[str, Any]) -> dict[str, Any]:
    """Gives a model's entry with its epochs, which for a mixture are those over all its text."""
    if not (languages := model["languages"].values()):
        return {**model, "basis": {**model["basis"], "epochs": "given"}}
    read = sum(each["epochs"] * each["text_tokens"] for each in languages)
    basis = weakest(*(each["basis"]["epochs"] for each in languages))
    return {
        **model,
        "epochs": read / sum(each["text_tokens"] for each in languages),
        "basis": {**model["basis"], "epochs": basis},
    }


def plan_table(plan: Mapping[str, Any]) -> str:
    entries = [*map(_with_epochs, plan["models"]), {"name": "total", **plan["total"]}]
    rows = [
        [entry["name"], *(_cell(entry, key, show) for key, (_, show) in _COLUMNS.items())]
        for entry in entries
    ]
    parts = [terminal_table(["model", *(heading for heading, _ in _COLUMNS.values())], rows)]
    for model in (model for model in plan["models"] if len(model["languages"]) > 1):
        shown = {"share": "{:.3%}".format, "text_tokens": count_text, "epochs": amount_text}
        mix = [
            [code, *(_cell(language, key, show) for key, show in shown.items())]
            for code, language in model["languages"].items()
        ]
        parts.append(terminal_table([model["name"], "share", "tokens of text", "epochs"], mix))
    if plan["ner"]["finetunes"]:
        parts.append(
            f"Scoring named entities takes {plan['ner']['finetunes']:,} more fine-tunes, and about "
            f"{amount_text(plan['ner']['billed_gpu_hours'])} more billed GPU-hours."
        )
    legend = f"For the site {plan['site']}. ~ is assumed, * is measured, and the rest is given."
    parts.append("\n".join([legend, *plan["assumptions"]]))
    warnings = [warning for model in plan["models"] for warning in model["warnings"]]
    parts.append("\n".join(f"warning: {warning}" for warning in [*warnings, *plan["warnings"]]))
    return "\n\n".join(filter(None, parts))


def plan_tsv(plan: Mapping[str, Any]) -> str:
    rows = []
    for entry in [*map(_with_epochs, plan["models"]), {"name": "total", **plan["total"]}]:
        row = {key: value for key, value in entry.items() if not isinstance(value, dict | list)}
        row["language_epochs"] = ",".join(
            f"{code}:{each['epochs']:.4g}" for code, each in entry.get("languages", {}).items()
        )
        for basis in ("assumed", "measured"):
            row[basis] = ",".join(key for key, value in entry["basis"].items() if value == basis)
        rows.append(row | {"warnings": "; ".join(entry.get("warnings", plan["warnings"]))})
    return tsv_text(rows)
