"""What makes a result the result it is, and the refusal to change that under a training.

An identity holds the settings and upstream identities that affect a result, and nothing else.
Settings enter it only through `identity_values`, so that a later release can add to them.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from manyt5.campaign.campaign import Campaign, Language, Model
from manyt5.campaign.finetunes import Finetune
from manyt5.campaign.identity_values import identity_values
from manyt5.campaign.records import Identity, Record
from manyt5.campaign.settings import ExecutionSettings, RecipeSettings
from manyt5.campaign.tasks import Task
from manyt5.recipe.schedule import EXTENSIBLE_SCHEDULES
from manyt5.recipe.shapes import NAMED_SHAPES

# A fine-tune's other settings decide its weights.
_FREE_IN_A_FINETUNE = {
    *ExecutionSettings.model_fields,
    *("early_stopping_patience", "generation_examples"),
}


def text_identity(campaign: Campaign, language: Language) -> Identity:
    """Files count by name and size: their times and their location may change."""
    code = language.row.language
    used = language.corpus.files_for("train", "validation")
    files = {file.name: file.stored_bytes for file in used}
    for training in campaign.started.values():
        trained_on = training.texts.get(code, {}).get("corpus", {})
        if trained_on and files.items() <= trained_on.items():
            files = trained_on  # Purged, wholly or in part.
    if not files and (record := Record.read(campaign.results.text(code))):
        files = record.identity["corpus"]
    settings = identity_values(language.settings, without={"max_malformed_share"}, drops_unset=True)
    return {**settings, "seed": campaign.config.seed, "corpus": files}


def training_identity(model: Model, seed: int, texts: Mapping[str, Identity]) -> Identity:
    recipe = identity_values(model.settings, only=RecipeSettings.model_fields, drops_unset=True)
    if len(model.languages) == 1:
        del recipe["sampling"]
    if model.given_tokenizer:
        del recipe["tokenizer_sample_characters"]
        recipe["given_tokenizer"] = identity_values(model.given_tokenizer, without={"path"})
    text = {language: texts[language] for language in model.languages}
    return {**recipe, "seed": seed, "text": text}


def finetune_identity(
    finetune: Finetune, base: Identity, seed: int, started: Record | None
) -> Identity:
    tasks = {name: _task_identity(task) for name, task in finetune.tasks.items()}
    for name, saved in started.identity.get("tasks", {}).items() if started else ():
        for split in ("train", "validation") if name in tasks else ():
            if tasks[name][split] and all(size is None for _, size in tasks[name][split]):
                tasks[name][split] = saved[split]  # The training has its own copy.
    recipe = identity_values(finetune.settings, without=_FREE_IN_A_FINETUNE, drops_unset=True)
    return {**recipe, **base, "seed": seed, "tasks": tasks}


def _task_identity(task: Task) -> Identity:
    """Files count by name and size, and the size of one that is gone is None."""
    identity = identity_values(task, drops_unset=True)
    for split in ("train", "validation", "test"):
        paths: list[Path] = getattr(task, split)
        identity[split] = [[p.name, p.stat().st_size if p.is_file() else None] for p in paths]
    return identity


def forbidden_changes(
    campaign: Campaign, texts: Mapping[str, Identity], trainings: Mapping[str, Identity]
) -> list[str]:
    problems = []
    for name, record in campaign.started.items():
        saved = record.identity
        if name in trainings:
            changes = list(_changes(saved, trainings[name]))
        elif record.texts and not record.manifest:
            # Its row is gone, but its job may still be running on the shared shards.
            still_used = {code: texts.get(code, text) for code, text in saved["text"].items()}
            changes = list(_changes(saved, saved | {"text": still_used}))
        else:
            continue
        if changes:
            is_longer = changes[0].startswith(("steps ", "train_tokens ", "epochs "))
            can_extend = is_longer and record.texts and saved["schedule"] in EXTENSIBLE_SCHEDULES
            problems.append(
                f"{name} has {'finished' if record.manifest else 'started'} training, and since "
                f"then {'; '.join(changes[:5])}. Undo that to keep the model, or run "
                f"`manyt5 retrain {name}` to move it aside and train anew."
                + (" To train it for longer, set extend_to_steps." if can_extend else "")
            )
    return problems


def _changes(saved: Identity, current: Identity, suffix: str = "") -> Iterator[str]:
    for key in dict.fromkeys([*saved, *current]):
        old, new = saved.get(key), current.get(key)
        if old == new and (key in saved) == (key in current):
            continue
        if key == "tasks" and old and new:
            yield from _membership_changes(old, new, "the task {}")
            for task in sorted(old.keys() & new.keys()):
                yield from _changes(old[task], new[task], f" of the task {task}")
        elif key == "text" and old and new:
            yield from _membership_changes(saved[key], current[key], "the language {}")
            for code in sorted(saved[key].keys() & current[key].keys()):
                yield from _changes(saved[key][code], current[key][code], f" of {code}")
        elif key == "corpus":
            yield from _membership_changes(saved[key], current[key], "the corpus file {}" + suffix)
            for name in sorted(saved[key].keys() & current[key].keys()):
                if saved[key][name] != current[key][name]:
                    yield f"the corpus file {name}{suffix} changed its size"
        elif key in ("base_training", "base_weights"):
            yield "its base has got other weights"
        elif not (key == "seed" and suffix):
            yield f"{key}{suffix} changed from {_shown(saved, key)} to {_shown(current, key)}"


def _membership_changes(old: Mapping[str, Any], new: Mapping[str, Any], what: str) -> Iterator[str]:
    for name in sorted(old.keys() ^ new.keys()):
        yield f"{what.format(name)} was {'added' if name in new else 'removed'}"


def _shown(identity: Identity, key: str) -> str:
    if key not in identity:
        return "unset"
    value = identity[key]
    names = (name for name, shape in NAMED_SHAPES.items() if identity_values(shape) == value)
    return next(names, "null" if value is None else str(value))
