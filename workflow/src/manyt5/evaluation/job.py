"""The evaluate stage's work puts all of a model's scores in `scores.json` and in its card."""

import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from manyt5.evaluation.blank_filling import BlankFiller
from manyt5.evaluation.card_scores import put_scores_in_card
from manyt5.files.progress import say
from manyt5.files.storage import read_json, write_atomically, write_json
from manyt5.results.paths import PROGRESS, SCORE_PARTS
from manyt5.results.records import BaseUsed, Manifest, Outcome, fingerprint
from manyt5.results.scores import NO_DATA, read_scores
from manyt5.results.trainings import FinetuneRecord, started_training
from manyt5.stages.evaluate import EvaluateSpec
from manyt5.stages.evaluation_task import Scores, evaluation_tasks
from manyt5.stages.export import refuse_changed_weights


def evaluate(spec: EvaluateSpec, cores: int) -> Outcome:
    torch.set_num_threads(cores)
    refuse_changed_weights(spec.model_folder)
    model = cache(partial(BlankFiller, spec.model_folder))
    scores: dict[str, dict[str, Any]] = {}
    no_data = {task: dict(languages) for task, languages in spec.no_data.items()}
    for name, by_language in spec.data.items():
        task = evaluation_tasks()[name]
        for language, data in by_language.items():
            work = partial(task.score, data, model, spec.settings)
            key = [name, language, data.version]
            found = _saved_or_new(spec, key, work) if task.saves_scores else work()
            if isinstance(found, str):
                no_data[name][language] = found
            else:
                scores.setdefault(name, {})[language] = found
            say(f"{spec.title}: {name} of {language} is done")
    training = started_training(spec.results, spec.model)
    if isinstance(training, FinetuneRecord) and training.manifest:
        scores |= training.manifest.scores

    _keep_scores_whose_files_are_gone(spec, scores, no_data)
    scores[NO_DATA] = {task: languages for task, languages in no_data.items() if languages}
    path = spec.results.scores(spec.model)
    write_atomically(path, json.dumps(scores, ensure_ascii=False, indent=1).encode())
    put_scores_in_card(spec.results.export(spec.model) / "README.md", read_scores(path))
    weights = spec.identity["model"].get("base_weights")
    used = BaseUsed(base_name=spec.model_name, base_weights=weights)
    return Outcome(f"the scores are in {path}", Manifest(), state=used)


def _keep_scores_whose_files_are_gone(
    spec: EvaluateSpec, scores: dict[str, dict[str, Any]], no_data: dict[str, dict[str, str]]
) -> None:
    """Keeps earlier scores for which the data is no longer there.

    A score stays for as long as its task's folder is still named in the settings.
    """
    path = _part_file(spec, "all")
    earlier = read_json(path) or {}
    for task in (task for task in no_data if getattr(spec.settings, task, None)):
        # Any other reason, such as the wrong script, means that the earlier score was wrong.
        gone = {language for language, why in no_data[task].items() if why.startswith("no ")}
        for language in sorted(gone & earlier.get(task, {}).keys()):
            scores.setdefault(task, {})[language] = earlier[task][language]
            del no_data[task][language]
    write_json(path, scores)


def _part_file(spec: EvaluateSpec, depends_on: Any) -> Path:
    key = fingerprint({"model": spec.identity["model"], "part": depends_on})
    return spec.folder / SCORE_PARTS.replace("*", key)


def _saved_or_new(spec: EvaluateSpec, depends_on: Any, work: Callable[[], Scores]) -> Scores:
    """Gives a saved score, or else works it out and saves it.

    A restart or more data thus does not have everything scored again.
    """
    path = _part_file(spec, depends_on)
    if kept := read_json(path):
        return dict(kept["scores"])
    if not isinstance(part := work(), str):
        write_json(path, {"scores": part})
        write_json(spec.folder / PROGRESS, {"part": path.name})
    return part
