"""The scores in a model card. The rest of the card stays as the user has left it."""

from collections.abc import Sequence
from pathlib import Path

from manyt5.campaign.files import write_atomically
from manyt5.campaign.scores import Score
from manyt5.release.markdown import as_text, table

_BEGIN, _END = "<!-- manyt5 scores -->", "<!-- end of manyt5 scores -->"
_TITLES = {
    "held_out": "Held-out text",
    "multiblimp": "MultiBLiMP",
    "ner": "Named entities, after fine-tuning",
    "generation": "Answers to validation examples",
}


def put_scores_in_card(card: Path, scores: Sequence[Score]) -> None:
    parts = [part for task in _TITLES for part in _task_parts(task, scores)]
    if not card.exists() or not parts:
        return
    before, _, rest = card.read_text("utf-8").partition(_BEGIN)
    section = "\n\n".join([before.rstrip(), _BEGIN, "## Scores", *parts, _END])
    write_atomically(card, (section + (rest.partition(_END)[2] or "\n")).encode())


def _task_parts(task: str, scores: Sequence[Score]) -> list[str]:
    own = [score for score in scores if score.task == task and not score.subset]
    values: dict[str, dict[str, str]] = {}
    for score in (score for score in own if score.value is not None):
        shown = f"{score.value:,}" if isinstance(score.value, int) else f"{score.value:.3f}"
        values.setdefault(score.language, {})[score.measure] = shown
    measures = list(dict.fromkeys(measure for row in values.values() for measure in row))
    rows = [[as_text(name), *(row.get(m, "") for m in measures)] for name, row in values.items()]
    parts = [table(["", *map(as_text, measures)], rows)] if rows else []
    if absent := [as_text(score.language) for score in own if score.value is None]:
        parts.append(f"No data for {', '.join(absent)}.")
    return [f"### {_TITLES[task]}", *parts] if parts else []
