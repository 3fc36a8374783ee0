"""A training that has diverged leaves a note, so that the same steps are not paid for again."""

from pathlib import Path

from manyt5.files.storage import read_json, write_json
from manyt5.results.records import Stored
from manyt5.settings.training import TrainingSettings

_NOTE = "diverged.json"


class Divergence(Stored):
    # This says what happened, and how to go on.
    message: str
    last_good_step: int
    skip_spikes: bool
    divergence_patience: int

    def would_repeat(self, settings: TrainingSettings) -> bool:
        patience = settings.divergence_patience
        is_more_patient = patience is None or patience > self.divergence_patience
        return settings.skip_spikes == self.skip_spikes and not is_more_patient

    def write(self, train_folder: Path) -> None:
        write_json(train_folder / _NOTE, self.to_json())


def read_divergence(train_folder: Path) -> Divergence | None:
    content = read_json(train_folder / _NOTE)
    return Divergence.parse(content, train_folder / _NOTE) if content else None


def clear_divergence(train_folder: Path) -> None:
    (train_folder / _NOTE).unlink(missing_ok=True)
