"""A pilot's manifest says what it measured. The plan and the trainer both read it."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from manyt5.recipe.layout import Layout
from manyt5.recipe.memory import Workload
from manyt5.recipe.scaling import Rates
from manyt5.results.paths import MATRIX_KERNELS
from manyt5.results.records import Manifest, Record


@dataclass(frozen=True)
class Trial:
    """A trial is one layout that a pilot has timed, with its speed and peak memory."""

    layout: Layout
    tokens_per_second_per_device: float
    peak_memory_gib: float
    # This is True if the trial ran with the tuned matrix kernels.
    is_tuned: bool = False

    @property
    def choices_text(self) -> str:
        return self.layout.choices_text + (", tuned" if self.is_tuned else "")


@dataclass(frozen=True)
class Device:
    host: str
    name: str
    memory_gib: float


class Pilot(Manifest):
    """This is the manifest of a pilot, a short job that measures a step on the real devices."""

    # This holds the version of each library.
    software: dict[str, str]
    devices: list[Device]
    all_reduce_gb_per_second: float | None
    # These three describe the fastest trial, which had the largest micro-batch that fitted.
    layout: Layout
    tokens_per_second_per_device: float
    peak_memory_gib: float
    # This is False if the micro-batch stopped growing at the batch's size, or for lack of time.
    is_memory_bound: bool
    trials: list[Trial]
    # This is True until the pilot has got to its end.
    is_partial: bool = False
    # If it was not, runs compile or not as they would without a pilot.
    compile_was_tried: bool = True
    # This is the checksum of the file of tuned matrix kernels, if the runs are to use any.
    matrix_kernels_sha256: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Gives the content as it is stored, where only a tuned trial says whether it is one."""
        content = super().to_json()
        for trial in (trial for trial in content["trials"] if not trial["is_tuned"]):
            del trial["is_tuned"]
        return content

    def applies_to(self, layout: Layout) -> bool:
        """Tells whether the pilot's findings hold for a layout.

        They also hold for more devices, since each then has less of the optimiser's state.
        """
        keys = ("zero_stage", "offload", "activation_checkpointing", "tensor_parallel")
        is_alike = all(getattr(layout, key) == getattr(self.layout, key) for key in keys)
        return is_alike and layout.devices >= self.layout.devices

    def describes(self, layout: Layout) -> bool:
        """Tells whether the measured speed holds for a layout, which needs the same kernels."""
        compiles_alike = layout.compile == self.layout.compile or not self.compile_was_tried
        is_alike = compiles_alike and layout.attention == self.layout.attention
        return is_alike and self.applies_to(layout)

    def rates(self, work: Workload, layout: Layout) -> Rates:
        """Gives the rates of compute and exchange that a layout can expect.

        A smaller micro-batch computes as much more slowly as it did in the uncompiled trials.
        """
        bandwidth = 1e9 * (self.all_reduce_gb_per_second or math.inf)
        best = Rates.of_trial(work, self.layout, self.tokens_per_second_per_device, bandwidth)
        by_rows = {
            trial.layout.sequences_per_device: Rates.of_trial(
                work, trial.layout, trial.tokens_per_second_per_device, bandwidth
            ).computed_tokens_per_second
            for trial in self.trials
            if trial.layout.attention == self.layout.attention
            and not (trial.layout.compile or trial.is_tuned)
        }
        most = self.layout.sequences_per_device
        smaller = [rows for rows in by_rows if rows <= min(most, layout.sequences_per_device)]
        share = min(1, by_rows[max(smaller)] / by_rows[most]) if smaller else 1
        return replace(best, computed_tokens_per_second=share * best.computed_tokens_per_second)

    def speed_in(self, work: Workload, layout: Layout) -> float:
        """Gives the input tokens per second and device that a layout can expect."""
        if layout == self.layout:
            return self.tokens_per_second_per_device
        return self.rates(work, layout).tokens_per_second_per_device(work, layout)


def read_pilot(folder: Path) -> Pilot | None:
    record = Record.read(folder)
    return record.manifest_as(Pilot, folder) if record else None


def read_matrix_kernels(folder: Path, pilot: Pilot) -> str | None:
    """Gives the pilot's table of tuned matrix kernels, or None unless it is as it was written.

    torch would stop a training at the first product whose kernel has a damaged name.
    """
    with suppress(OSError):
        content = (folder / MATRIX_KERNELS).read_bytes()
        if sha256(content).hexdigest() == pilot.matrix_kernels_sha256:
            return content.decode()
    return None
