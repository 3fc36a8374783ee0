"""This module saves an engine, and restores it from the newest checkpoint that is whole."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, distributed

from manyt5.files.errors import UserError
from manyt5.files.storage import read_json, write_json
from manyt5.results.checkpoint_folders import PARTIAL, CheckpointFolders
from manyt5.results.paths import MANIFEST, PROGRESS
from manyt5.training.checkpoint_files import (
    KINDS,
    divide_into_parts,
    fault_in,
    file_name,
    write_tensors,
)
from manyt5.training.engine import Engine
from manyt5.training.ranks import Ranks


class Checkpoints:
    """This class saves and restores a training's checkpoints.

    All ranks call these methods together. Each file has one rank that writes and reads it.
    """

    def __init__(
        self,
        train_folder: Path,
        ranks: Ranks,
        warn: Callable[[str], None],
        way_to_start_over: str = "start over",
    ) -> None:
        self.folders = CheckpointFolders(train_folder)
        self._ranks, self._warn, self.way_to_start_over = ranks, warn, way_to_start_over

    def save(
        self,
        engine: Engine,
        step: int,
        validation_loss: float | None,
        loss_watch: dict[str, Any] | None = None,
    ) -> None:
        final = self.folders.folder(step)
        unfinished = final.with_name(final.name + PARTIAL)
        parts = divide_into_parts(engine.sizes)
        files = self._files(parts)
        checksums: dict[str, int] = {}
        # Files go in rounds, so that ranks write at once and none holds more than one file.
        for start in range(0, len(files), self._ranks.world_size):
            held: dict[Path, dict[str, Tensor]] = {}
            for file, kind, names, owner in files[start : start + self._ranks.world_size]:
                if owner == self._ranks.rank:
                    held[unfinished / file] = {}
                for name in (name for name in names if engine.holds(name, kind)):
                    tensor = engine.whole(name, kind)
                    if owner == self._ranks.rank:
                        held[unfinished / file][name] = tensor.cpu().clone()
            for written in self._ranks.gather(partial(_write, held, step, self.way_to_start_over)):
                checksums |= written
        manifest = {
            "step": step,
            "updates": engine.updates,
            "validation_loss": validation_loss,
            "loss_watch": loss_watch,
            "spike_window": engine.spikes.to_json() if engine.spikes else None,
            "parts": parts,
            "checksums": checksums,
        }
        self._ranks.on_first(partial(self._commit, unfinished, final, manifest))

    def newest_whole(self) -> dict[str, Any] | None:
        """Gives the manifest of the newest whole checkpoint, or None if none was ever saved.

        Newer, damaged checkpoints are set aside, with a warning.
        """
        for folder in self._ranks.on_first(self.folders.remove_unfinished):
            self._warn(f"{folder} was never finished, and is not used")
        steps = self._ranks.on_first(self.folders.steps)
        saved = self._ranks.on_first(partial(read_json, self.folders.train_folder / PROGRESS))
        damaged: dict[int, str] = {}
        if saved and saved["step"] > max(steps, default=0):
            damaged[saved["step"]] = "it is gone"
        for step in reversed(steps):
            manifest = self._ranks.on_first(partial(self.folders.manifest, step))
            faults = self._faults(step, manifest) if manifest else [f"{MANIFEST} is unreadable"]
            if not faults:
                self._ranks.on_first(partial(self._set_aside, damaged, step))
                return manifest
            damaged[step] = faults[0]
        if damaged:
            listed = "; ".join(f"{self.folders.folder(s)}: {why}" for s, why in damaged.items())
            raise UserError(
                f"every checkpoint is damaged ({listed}); restore one, or {self.way_to_start_over}"
            )
        return None

    def restore(self, engine: Engine, manifest: dict[str, Any]) -> None:
        folder = self.folders.folder(manifest["step"])
        for file, kind, names, owner in self._files(manifest["parts"]):
            is_owner = owner == self._ranks.rank
            tensors = safetensors.torch.load_file(folder / file) if is_owner else {}
            for name in (name for name in names if engine.holds(name, kind)):
                tensor = tensors[name] if is_owner else torch.empty(engine.sizes[name])
                tensor = tensor.to(self._ranks.device)
                distributed.broadcast(tensor, owner)
                engine.set_whole(name, kind, tensor)
        engine.updates = manifest["updates"]

    def _files(self, parts: list[list[str]]) -> list[tuple[str, str, list[str], int]]:
        """Gives each file's name, kind, tensors and owner. Owners are spread over the nodes."""
        files = [(file_name(k, part), k, names) for part, names in enumerate(parts) for k in KINDS]
        stride = max(1, self._ranks.world_size // len(files))
        return [(*file, i * stride % self._ranks.world_size) for i, file in enumerate(files)]

    def _faults(self, step: int, manifest: dict[str, Any]) -> list[str]:
        def check_own_files() -> list[str | None]:
            return [
                fault_in(self.folders.folder(step) / file, manifest["checksums"][file])
                for file, _, _, owner in self._files(manifest["parts"])
                if owner == self._ranks.rank
            ]

        return [fault for found in self._ranks.gather(check_own_files) for fault in found if fault]

    def _commit(self, unfinished: Path, final: Path, manifest: dict[str, Any]) -> None:
        write_json(unfinished / MANIFEST, manifest)
        unfinished.rename(final)
        write_json(self.folders.train_folder / PROGRESS, {"step": manifest["step"]})

    def _set_aside(self, damaged: dict[int, str], whole_step: int) -> None:
        for step, fault in damaged.items():
            folder = self.folders.folder(step)
            if folder.exists():
                folder.rename(f"{folder}.damaged-{time.time():.0f}")
            self._warn(f"{folder} is damaged ({fault}); going back to step {whole_step}")
        if damaged:
            write_json(self.folders.train_folder / PROGRESS, {"step": whole_step})


def _write(
    files: dict[Path, dict[str, Tensor]], step: int, way_to_start_over: str
) -> dict[str, int]:
    for name, tensor in (item for tensors in files.values() for item in tensors.items()):
        if not tensor.isfinite().all():
            raise UserError(
                f"{name} is not finite at step {step}, so nothing was saved; "
                f"lower learning_rate and {way_to_start_over}"
            )
    return {path.name: write_tensors(path, tensors) for path, tensors in files.items()}
