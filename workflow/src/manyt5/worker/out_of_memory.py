"""A training that runs out of GPU memory goes on with a smaller layout, or gives up at once.

The other ranks are waiting in a collective by then, so the failing rank decides alone, and all of
them start again.
"""

import os
from pathlib import Path

from manyt5.campaign.layouts import smaller_layout
from manyt5.files.errors import UserError
from manyt5.recipe.layout import Layout
from manyt5.results.layout_notes import write_layout_note
from manyt5.stages.training_stage import TrainingSpec
from manyt5.worker.exits import CRASHED, GAVE_UP, fail

# An attempt that creates the file of this name does not count as fruitless. The executor sets the
# variable, and so does a supervisor that restarts the ranks itself.
RETRY_FILE_VARIABLE = "JOB_RETRY_FILE"


def out_of_memory_behind(error: BaseException | None) -> BaseException | None:
    """Finds a lack of GPU memory among an error's causes, since torch.compile wraps errors."""
    import torch

    while error and not isinstance(error, torch.OutOfMemoryError):
        error = error.__cause__ or error.__context__
    return error


def end_out_of_memory(spec: TrainingSpec, rank: int, error: BaseException) -> int:
    """Says what happened and what follows, and gives the rank's exit code."""
    # The rest of torch's message lists the allocator's pools.
    happened = f"rank {rank} ran out of GPU memory ({'. '.join(str(error).split('. ')[:2])})"
    try:
        remedy = note_smaller_layout(spec)
    except UserError as refusal:
        return fail(spec, GAVE_UP, f"{happened}, and {refusal}")
    if retry_file := os.environ.get(RETRY_FILE_VARIABLE):
        Path(retry_file).touch()
    return fail(spec, CRASHED, f"{happened}; the next start goes on with {remedy}")


def note_smaller_layout(spec: TrainingSpec) -> str:
    """Leaves the next start a layout that needs less memory, and says what is new in it."""
    record = spec.own_record()
    assert record is not None
    failed = record.state.layout
    if not (smaller := smaller_layout(spec.settings, spec.hardware, failed)):
        raise UserError(f"{_way_out(spec)}, and run again. What was saved is kept")
    write_layout_note(spec.folder, failed, smaller)
    return _remedy(failed, smaller)


def _remedy(failed: Layout, smaller: Layout) -> str:
    if (rows := smaller.sequences_per_device) != failed.sequences_per_device:
        return f"micro-batch {rows} in place of {failed.sequences_per_device}"
    if smaller.zero_stage != failed.zero_stage:
        return f"ZeRO {smaller.zero_stage} in place of {failed.zero_stage}"
    return "offload" if smaller.offload != failed.offload else "activation checkpointing"


def _way_out(spec: TrainingSpec) -> str:
    if rows := spec.settings.sequences_per_device:
        lower = f"lower sequences_per_device from {rows}, or set it" if rows > 1 else "set it"
        return f"a stated sequences_per_device is not changed; {lower} to auto"
    return (
        "the settings leave nothing smaller than this layout of one sequence a device; set "
        "zero_stage, activation_checkpointing and offload to auto, or raise nodes"
    )
