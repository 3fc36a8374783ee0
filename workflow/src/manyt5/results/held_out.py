"""Each model keeps a copy of its held-out text, so that it can be scored after a purge."""

from pathlib import Path

from manyt5.files.storage import write_atomically
from manyt5.results.paths import HELD_OUT_TEXT, Results
from manyt5.results.records import Record, fingerprint


def kept_held_out(results: Results, model: str, language: str, text: str) -> Path | None:
    """Gives the model's copy, after making it from the shards or from another model's copy.

    `text` is the shards' fingerprint. It gives None if that text is nowhere to be found.
    """
    kept = results.held_out(model) / f"{language}-{text}.zst"
    if kept.exists():
        return kept
    source: Path | None = results.text(language) / HELD_OUT_TEXT
    record = Record.read_if_whole(results.text(language))
    is_planned = record and record.manifest and fingerprint(record.identity) == text
    if not (is_planned and source and source.exists()):
        source = next(results.models.glob(f"*/{kept.parent.name}/{kept.name}"), None)
    if not source:
        return None
    write_atomically(kept, source.read_bytes())
    return kept
