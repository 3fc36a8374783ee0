"""What a pilot found, and where the plan and the trainer look for it."""

from dataclasses import dataclass
from pathlib import Path

from manyt5.campaign.hardware import Hardware
from manyt5.campaign.identity_values import identity_values
from manyt5.campaign.paths import Results
from manyt5.campaign.records import Record, fingerprint
from manyt5.campaign.runs import precision_on, workload
from manyt5.campaign.settings import ModelSettings
from manyt5.campaign.site import Site
from manyt5.recipe.layout import Layout


@dataclass(frozen=True)
class Pilot:
    # The fastest that it tried, with the largest micro-batch that fitted.
    layout: Layout
    tokens_per_second_per_device: float
    # False if its micro-batch stopped growing at the batch's size, or for lack of time.
    is_memory_bound: bool

    def applies_to(self, layout: Layout) -> bool:
        """More devices only leave each with less of the optimiser's state."""
        keys = ("zero_stage", "offload", "activation_checkpointing", "tensor_parallel")
        is_alike = all(getattr(layout, key) == getattr(self.layout, key) for key in keys)
        return is_alike and layout.devices >= self.layout.devices

    def describes(self, layout: Layout) -> bool:
        kernels = (self.layout.compile, self.layout.attention)
        return self.applies_to(layout) and (layout.compile, layout.attention) == kernels


def pilot_folder(results: Results, site: Site, hardware: Hardware, settings: ModelSettings) -> Path:
    """Models share a pilot if they do the same work with the same software and devices."""
    work = workload(settings, settings.vocab_size, precision_on(hardware, settings))
    devices = identity_values(hardware, without={"cores_per_device"})
    # A pilot tries only what the settings leave open.
    fixed = identity_values(settings, {"optimiser", "sequences_per_device", "compile", "attention"})
    key = [site.software, devices, identity_values(work), fixed]
    return results.pilots / fingerprint({"pilot": key})


def read_pilot(folder: Path) -> Pilot | None:
    record = Record.read(folder)
    if not record or not record.manifest:
        return None
    found = record.manifest
    return Pilot(
        Layout(**found["layout"]), found["tokens_per_second_per_device"], found["is_memory_bound"]
    )
