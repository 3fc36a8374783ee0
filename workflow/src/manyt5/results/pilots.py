"""A pilot's manifest says what it measured. The plan and the trainer both read it."""

from dataclasses import dataclass
from pathlib import Path

from manyt5.recipe.layout import Layout
from manyt5.results.records import Manifest, Record


@dataclass(frozen=True)
class Trial:
    """A trial is one layout that a pilot has timed, with its speed and peak memory."""

    layout: Layout
    tokens_per_second_per_device: float
    peak_memory_gib: float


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

    def applies_to(self, layout: Layout) -> bool:
        """Tells whether the pilot's findings hold for a layout.

        They also hold for more devices, since each then has less of the optimiser's state.
        """
        keys = ("zero_stage", "offload", "activation_checkpointing", "tensor_parallel")
        is_alike = all(getattr(layout, key) == getattr(self.layout, key) for key in keys)
        return is_alike and layout.devices >= self.layout.devices

    def describes(self, layout: Layout) -> bool:
        """Tells whether the measured speed holds for a layout, which needs the same kernels."""
        kernels = (self.layout.compile, self.layout.attention)
        return self.applies_to(layout) and (layout.compile, layout.attention) == kernels


def read_pilot(folder: Path) -> Pilot | None:
    record = Record.read(folder)
    return record.manifest_as(Pilot, folder) if record else None
