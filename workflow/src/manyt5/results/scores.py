"""A model's `scores.json` is read here as rows, for the table, the report and the model card."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from manyt5.files.errors import UserError

NO_DATA = "no_data"


class Score(NamedTuple):
    task: str
    # For a fine-tune, this is the name of its task.
    language: str
    # This names a part of the test set, such as a MultiBLiMP phenomenon. Empty means all of it.
    subset: str
    measure: str
    value: float | None
    note: str = ""


def read_scores(path: Path) -> list[Score]:
    try:
        tasks = dict(_items(json.loads(path.read_bytes()) if path.exists() else {}))
    except ValueError as error:
        raise UserError(f"{path} is not JSON ({error}); mend or remove it") from None
    absent = [
        Score(task, language, "", "", None, f"no data: {why}")
        for task, languages in _items(tasks.pop(NO_DATA, {}))
        for language, why in _items(languages)
    ]
    found = [
        Score(task, language, *measured)
        for task, languages in tasks.items()
        for language, measures in _items(languages)
        for measured in _numbers(measures)
    ]
    return found + absent


def _numbers(measures: Any, subset: str = "") -> Iterator[tuple[str, str, float]]:
    for key, value in _items(measures):
        if isinstance(value, int | float):
            yield subset, key, value
        for name, inner in _items(value):
            yield from _numbers(inner, name)


def _items(value: Any) -> list[tuple[str, Any]]:
    return list(value.items()) if isinstance(value, Mapping) else []
