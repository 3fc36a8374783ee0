"""These helpers write Markdown in which the user's names stay plain text."""

import html
import re
from collections.abc import Iterable, Sequence


def as_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|#!])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Gives a Markdown table of cells that are Markdown already."""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
