"""Why a stage's last attempt failed, as its job noted it."""

from pathlib import Path

from manyt5.campaign.files import read_json, write_json

CANCELLED_CAUSE = "cancelled by `manyt5 cancel`; run snakemake again to go on"
_NOTE = "failure.json"


def note_failure(folder: Path, cause: str, replace: bool = True) -> None:
    if replace or not (folder / _NOTE).exists():
        write_json(folder / _NOTE, {"cause": cause})


def read_failure(folder: Path) -> str | None:
    note = read_json(folder / _NOTE)
    return note["cause"] if note else None


def clear_failure(folder: Path) -> None:
    (folder / _NOTE).unlink(missing_ok=True)
