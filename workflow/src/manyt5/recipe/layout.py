"""The choice of how a step is laid out on the devices. No choice changes the result."""

from dataclasses import dataclass
from itertools import product

from manyt5.recipe.batching import accumulation_steps, divisors
from manyt5.recipe.memory import USABLE_MEMORY_SHARE, Workload, activation_bytes, state_bytes


@dataclass(frozen=True)
class Layout:
    devices: int
    sequences_per_device: int
    accumulation_steps: int
    zero_stage: int
    offload: bool
    activation_checkpointing: bool

    def memory_bytes(self, work: Workload) -> int:
        state = state_bytes(work, self.zero_stage, self.devices, self.offload)
        return state + activation_bytes(
            work, self.sequences_per_device, self.activation_checkpointing
        )

    def fits(self, work: Workload, device_memory_bytes: float) -> bool:
        return self.memory_bytes(work) <= USABLE_MEMORY_SHARE * device_memory_bytes


def choose_layout(
    work: Workload,
    *,
    devices: int,
    device_share: int,
    device_memory_bytes: float,
    sequences_per_device: int | None,
    zero_stage: int | None,
    offload: bool | None,
    activation_checkpointing: bool | None,
) -> Layout:
    """The cheapest layout that fits, or else the smallest. `None` leaves a choice open."""
    micro_batches = [sequences_per_device] if sequences_per_device else divisors(device_share)[::-1]
    # The dearest remedy comes first, so that it is the last to be switched on.
    layouts = [
        Layout(devices, micro, accumulation_steps(device_share, micro), stage, offloaded, recompute)
        for offloaded, recompute, stage, micro in product(
            [False, True] if offload is None else [offload],
            [False, True] if activation_checkpointing is None else [activation_checkpointing],
            [1, 2, 3] if zero_stage is None else [zero_stage],
            micro_batches,
        )
    ]
    fitting = (layout for layout in layouts if layout.fits(work, device_memory_bytes))
    return next(fitting, layouts[-1])
