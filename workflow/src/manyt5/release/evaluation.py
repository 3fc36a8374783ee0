"""The evaluate stage: all of a model's scores, in `scores.json` and in its card."""

import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from manyt5.campaign.files import read_json, write_atomically, write_json
from manyt5.campaign.paths import PROGRESS, SCORE_PARTS
from manyt5.campaign.progress import say
from manyt5.campaign.records import (
    Outcome,
    Record,
    fingerprint,
    finished_manifest,
    started_training,
)
from manyt5.campaign.scores import NO_DATA, read_scores
from manyt5.campaign.specs import EvaluateSpec
from manyt5.data.shards import INDEX, VALIDATION, Shards
from manyt5.release.blank_filling import BlankFiller
from manyt5.release.card_scores import put_scores_in_card
from manyt5.release.held_out import score_held_out
from manyt5.release.minimal_pairs import score_minimal_pairs

# The scores, or why there are none.
_Part = dict[str, Any] | str


def evaluate(spec: EvaluateSpec, cores: int) -> Outcome:
    torch.set_num_threads(cores)
    filler = cache(partial(BlankFiller, spec.model_folder))
    scores: dict[str, dict[str, Any]] = {}
    no_data = {task: dict(languages) for task, languages in spec.no_data.items()}

    def add(task: str, language: str, depends_on: Any, work: Callable[[], _Part]) -> None:
        part = _kept_part(spec, [task, language, depends_on], work)
        if isinstance(part, str):
            no_data[task][language] = part
        else:
            scores.setdefault(task, {})[language] = part
        say(f"evaluate {spec.label}: {task} of {language} is done")

    for code, text in spec.text_fingerprints.items():
        work = partial(_held_out, spec, code, filler)
        add("held_out", code, [text, spec.identity["passages"]], work)
    for code, path in spec.minimal_pairs.items():
        add("multiblimp", code, spec.identity["pairs"][code], partial(_pairs, filler, path))
    manifests = [finished_manifest(*finetune) for finetune in spec.finetunes.items()]
    if (training := started_training(spec.results, spec.model)) and training.manifest:
        manifests.append(training.manifest)
    for task, found in (item for each in manifests for item in each.get("scores", {}).items()):
        scores.setdefault(task, {}).update(found)

    _keep_scores_whose_files_are_gone(spec, scores, no_data)
    scores[NO_DATA] = {task: languages for task, languages in no_data.items() if languages}
    path = spec.results.scores(spec.model)
    write_atomically(path, json.dumps(scores, ensure_ascii=False, indent=1).encode())
    put_scores_in_card(spec.results.export(spec.model) / "README.md", read_scores(path))
    used = {
        "base_name": spec.model_name,
        "base_weights": spec.identity["model"].get("base_weights"),
    }
    return Outcome(summary=f"the scores are in {path}", facts={}, outputs=[], settled=used)


def _keep_scores_whose_files_are_gone(
    spec: EvaluateSpec, scores: dict[str, dict[str, Any]], no_data: dict[str, dict[str, str]]
) -> None:
    path = _part_file(spec, "all")
    earlier = read_json(path) or {}
    for task in (task for task in ("multiblimp", "ner") if getattr(spec.settings, task)):
        for language in sorted(no_data[task].keys() & earlier.get(task, {}).keys()):
            scores.setdefault(task, {})[language] = earlier[task][language]
            del no_data[task][language]
    write_json(path, scores)


def _part_file(spec: EvaluateSpec, depends_on: Any) -> Path:
    key = fingerprint({"model": spec.identity["model"], "part": depends_on})
    return spec.folder / SCORE_PARTS.replace("*", key)


def _kept_part(spec: EvaluateSpec, depends_on: Any, work: Callable[[], _Part]) -> _Part:
    """So that a restart, or more data, does not score everything again."""
    path = _part_file(spec, depends_on)
    if kept := read_json(path):
        return dict(kept["scores"])
    if not isinstance(part := work(), str):
        write_json(path, {"scores": part})
        write_json(spec.folder / PROGRESS, {"part": path.name})
    return part


def _pairs(filler: Callable[[], BlankFiller], path: Path) -> _Part:
    return score_minimal_pairs(filler(), path)


def _held_out(spec: EvaluateSpec, language: str, filler: Callable[[], BlankFiller]) -> _Part:
    folder = spec.results.text(language)
    record = Record.read(folder)
    is_planned = record and fingerprint(record.identity) == spec.text_fingerprints[language]
    if not is_planned or not all((folder / name).exists() for name in (INDEX, VALIDATION)):
        return "its shards are gone"
    with Shards(folder) as shards:
        documents = [document.decode() for document in shards.validation_documents()]
    return score_held_out(filler(), documents, spec.settings) or "too little held-out text"
