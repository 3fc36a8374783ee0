"""A checkpoint's files hold whole fp32 tensors in safetensors, and have checksums.

They know nothing of ranks or ZeRO stages, so any layout can resume from them, and exporting needs
no DeepSpeed.
"""

import zlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from manyt5.files.storage import write_atomically
from manyt5.results.checkpoint_folders import CheckpointFolders

WEIGHT = "weight"
KINDS = (WEIGHT, "exp_avg", "exp_avg_sq")
_WEIGHTS_PER_PART = 2**26


def divide_into_parts(sizes: Mapping[str, torch.Size]) -> list[list[str]]:
    parts: list[list[str]] = []
    weights = _WEIGHTS_PER_PART
    for name, size in sizes.items():
        if weights >= _WEIGHTS_PER_PART:
            parts.append([])
            weights = 0
        parts[-1].append(name)
        weights += size.numel()
    return parts


def file_name(kind: str, part: int) -> str:
    return f"{kind}-{part:03}.safetensors"


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> int:
    """Writes the tensors to a file, and gives the file's checksum."""
    content = safetensors.torch.save(tensors)
    write_atomically(path, content)
    return zlib.crc32(content)


def fault_in(path: Path, checksum: int) -> str | None:
    found = 0
    try:
        with path.open("rb") as file:
            while chunk := file.read(2**24):
                found = zlib.crc32(chunk, found)
    except FileNotFoundError:
        return f"{path.name} is missing"
    return None if found == checksum else f"{path.name} does not match its checksum"


def weights_fault(checkpoints: CheckpointFolders, step: int) -> str | None:
    if (manifest := checkpoints.manifest(step)) is None:
        return "it is gone"
    names = (file_name(WEIGHT, part) for part in range(len(manifest["parts"])))
    faults = (fault_in(checkpoints.folder(step) / n, manifest["checksums"][n]) for n in names)
    return next(filter(None, faults), None)


def read_weights(checkpoints: CheckpointFolders, step: int) -> dict[str, Tensor]:
    weights = {}
    for file in sorted(checkpoints.folder(step).glob(f"{WEIGHT}-*.safetensors")):
        weights.update(safetensors.torch.load_file(file))
    return weights
