"""One rank's part of each step's batch, read while the step before it runs."""

from concurrent.futures import Future, ThreadPoolExecutor

import torch

from manyt5.data.batches import Examples
from manyt5.data.corruption import Batch
from manyt5.recipe.layout import Layout
from manyt5.training.engine import MicroBatch
from manyt5.training.ranks import Ranks


def on_device(batch: Batch, device: torch.device) -> MicroBatch:
    inputs, targets = map(torch.from_numpy, batch)
    if device.type != "cpu":
        inputs, targets = inputs.pin_memory(), targets.pin_memory()
    return inputs.to(device, non_blocking=True), targets.to(device, non_blocking=True)


class Feeder:
    def __init__(self, examples: Examples, layout: Layout, ranks: Ranks) -> None:
        self._examples, self._layout, self._ranks = examples, layout, ranks
        self._reader = ThreadPoolExecutor(max_workers=1)
        self._ahead: dict[int, Future[Batch]] = {}

    def micro_batches(self, step: int) -> list[MicroBatch]:
        reading = self._ahead.get(step) or self._reader.submit(self._read, step)
        self._ahead = {step + 1: self._reader.submit(self._read, step + 1)}
        inputs, targets = on_device(reading.result(), self._ranks.device)
        rows = self._layout.sequences_per_device
        return list(zip(inputs.split(rows), targets.split(rows), strict=True))

    def _read(self, step: int) -> Batch:
        share = self._layout.sequences_per_device * self._layout.accumulation_steps
        first = ((step - 1) * self._ranks.world_size + self._ranks.rank) * share
        return self._examples.train_batch(range(first, first + share))
