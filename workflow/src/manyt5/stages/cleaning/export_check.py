"""An export is checked here, without torch, before it becomes the only copy of a model."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from manyt5.results.checkpoint_folders import STOCK_PREFIX, CheckpointFolders
from manyt5.results.cleaned import Cleaned
from manyt5.results.paths import RECORD, WEIGHTS
from manyt5.results.records import Record
from manyt5.stages.export import ExportManifest, sha256_of

_PIECE_BYTES = 2**22
_REMAKE = "restore it, or move it away and run snakemake, which exports it again"


def checksum_of(path: Path) -> str:
    """Reads a file only once, unless it changes."""
    found = path.stat()
    return _checksum(path.absolute(), found.st_ino, found.st_size, found.st_ctime_ns)


@cache
def _checksum(path: Path, *version: int) -> str:
    return sha256_of(path)


def export_fault(folder: Path, train_folder: Path, training_fingerprint: str) -> str | None:
    """Says why an export cannot stand in for the checkpoint that it was made from."""
    record = Record.read(folder)
    manifest = record.manifest_as(ExportManifest, folder) if record else None
    if not record or not manifest or record.identity != {"training": training_fingerprint}:
        return f"{folder / RECORD} does not show a finished export of this training"
    for path in (folder / name for name in dict.fromkeys([WEIGHTS, *manifest.outputs])):
        if not _is_readable(path):
            return f"{path} is missing or damaged; {_REMAKE}"
    weights, note = folder / WEIGHTS, Cleaned.read(train_folder)
    # Weights that were found without a record have a checksum, but were never proved right.
    expected = None if manifest.largest_logit_difference is None else manifest.weights_sha256
    if not expected and note and note.exported_step == manifest.step:
        expected = note.weights_sha256
    if expected:
        is_right = checksum_of(weights) == expected
    elif (checkpoints := CheckpointFolders(train_folder)).has_all_files(manifest.step, True):
        is_right = _holds_weights_of(checkpoints.folder(manifest.step), weights)
    else:
        return f"{weights} has no checksum, and no checkpoint of its step to be compared with"
    return None if is_right else f"{weights} does not hold the weights that were trained; {_REMAKE}"


def _is_readable(path: Path) -> bool:
    """The user may have edited the small files, so their sizes prove nothing."""
    if not path.is_file() or not path.stat().st_size:
        return False
    try:
        return path.suffix != ".json" or json.loads(path.read_bytes()) is not None
    except ValueError:
        return False


def _holds_weights_of(checkpoint: Path, export: Path) -> bool:
    """Tells whether each of a checkpoint's weights is in the export, byte for byte."""
    try:
        exported, found = _tensors(export), False
        for part in checkpoint.glob("weight-*.safetensors"):
            for name, tensor in _tensors(part).items():
                copy, found = exported[name.removeprefix(STOCK_PREFIX)], True
                pairs = zip(_pieces(part, tensor), _pieces(export, copy), strict=True)
                is_alike = all(tensor[key] == copy[key] for key in ("dtype", "shape"))
                if not is_alike or any(one != other for one, other in pairs):
                    return False
    except (ValueError, KeyError, TypeError):
        return False
    return found


def _tensors(path: Path) -> dict[str, Any]:
    """Reads a safetensors header. The login node may lack that library."""
    with path.open("rb") as file:
        length = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
        header = dict(json.loads(file.read(length)))
    header.pop("__metadata__", None)
    return {name: entry | {"data_start": 8 + length} for name, entry in header.items()}


def _pieces(path: Path, tensor: dict[str, Any]) -> Iterator[bytes]:
    start, end = tensor["data_offsets"]
    with path.open("rb") as file:
        file.seek(tensor["data_start"] + start)
        for position in range(start, end, _PIECE_BYTES):
            yield file.read(min(_PIECE_BYTES, end - position))
