"""This module writes a training's record as the files of a campaign that would train it again."""

from collections.abc import Sequence
from typing import Any

from manyt5.files.markdown import code_block
from manyt5.publishing.exports import Export
from manyt5.publishing.front_matter import as_yaml
from manyt5.publishing.origins import Origin
from manyt5.results.trainings import FinetuneRecord
from manyt5.settings.finetuning import TaskSettings, TuningSettings
from manyt5.settings.training import RecipeSettings, TextSettings

_SPLITS = ("train", "validation", "test")
# A name such as `nno_Latn--muon` belongs to a variant, and cannot be given to a new entry.
_NAME = "model"


def reproduction(export: Export, origins: Sequence[Origin]) -> list[str]:
    bases = {o.part: o.repository or "path/to/base" for o in origins if o.is_direct}
    bases |= {o.part: o.given for o in origins if o.is_direct and o.repository and not o.is_ours}
    if isinstance(export.training, FinetuneRecord):
        config, rows = _finetune(export.training.identity, bases["weights"]), [["language"]]
        data = "the task's files"
    else:
        config, rows = _pretraining(export, bases)
        data = "the same text, in one folder for each language"
    table = "\n".join("\t".join(row) for row in rows)
    return [
        f"With manyt5 installed and {data}, run `manyt5 init campaign`. In that folder, replace "
        "`config/config.yaml` with",
        code_block("yaml", as_yaml(config)),
        "and `languages.tsv` with",
        code_block("text", table),
        "Then run `snakemake --profile profiles/local`, or with your cluster's profile. Other "
        "devices round differently, so expect similar scores and not the same weights.",
    ]


def _pretraining(export: Export, bases: dict[str, str]) -> tuple[dict[str, Any], list[list[str]]]:
    identity, run = export.training.identity, export.training.state.run
    recipe = {key: value for key, value in identity.items() if key in RecipeSettings.model_fields}
    if "objective" in recipe:
        recipe["objective"] = list(map(_without_unset, recipe["objective"]))
    if "sampling" in recipe:
        recipe["sampling"] = _without_unset(recipe["sampling"])
    if "init_from" in recipe:
        recipe["init_from"] = bases.get("weights", "path/to/base")
    if "tokenizer" in recipe:
        recipe["tokenizer"] = bases.get("tokenizer", recipe.get("init_from"))
    if export.manifest.best_of_steps:
        recipe["export"] = "best"
    if run.earlier_ends:
        recipe["extend_to_steps"] = run.steps
    if export.milestone:
        recipe |= {"milestone_steps": [export.milestone], "score_milestones": True}
    texts, usual = export.training.texts, TextSettings().model_dump()
    seed = next(iter(texts.values()))["seed"]
    if identity["seed"] != seed:
        recipe["seed"] = identity["seed"]
    changed = [
        key for key in usual if any(t.get(key, usual[key]) != usual[key] for t in texts.values())
    ]
    rows = [["language", *changed]]
    rows += [[code, *(_cell(text.get(key, "")) for key in changed)] for code, text in texts.items()]
    config: dict[str, Any] = {"corpus": "path/to/corpus", "seed": seed}
    if len(texts) == 1:
        return config | {"defaults": recipe}, rows
    rows = [[*rows[0], "monolingual", "mixtures"], *([*row, "no", _NAME] for row in rows[1:])]
    return config | {"mixtures": {_NAME: recipe}}, rows


def _finetune(identity: dict[str, Any], base: str) -> dict[str, Any]:
    settings = {key: value for key, value in identity.items() if key in TuningSettings.model_fields}
    tasks = {
        name: {key: value for key, value in task.items() if key in TaskSettings.model_fields}
        | {split: [file for file, _ in task.get(split, [])] for split in _SPLITS}
        for name, task in identity["tasks"].items()
    }
    entry = {"base": base, **settings, "tasks": tasks}
    return {"seed": identity["seed"], "finetunes": {_NAME: entry}}


def _without_unset(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _cell(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
