"""The loss on held-out text, with the same masks every time."""

from dataclasses import dataclass
from typing import Any

import torch

from manyt5.data.batches import Examples
from manyt5.training.engine import Engine
from manyt5.training.feeding import on_device
from manyt5.training.ranks import Ranks


@dataclass(frozen=True)
class Validator:
    examples: Examples
    sequences: int
    sequences_per_device: int
    first_sentinel: int
    ranks: Ranks

    def __call__(self, engine: Engine) -> dict[str, Any]:
        chosen = self.examples.validation_examples(self.sequences)
        device, world_size = self.ranks.device, self.ranks.world_size
        # For each example: its mean loss over all targets, and over the hidden text alone.
        losses = torch.zeros(len(chosen), 2, device=device)
        for start in range(0, len(chosen), self.sequences_per_device * world_size):
            stop = min(len(chosen), start + self.sequences_per_device * world_size)
            own = slice(start + self.ranks.rank, stop, world_size)
            # Under ZeRO 3 a rank with nothing left must still take part.
            batch = self.examples.validation_batch(chosen[own] or chosen[:1])
            inputs, targets = on_device(batch, device)
            token_losses = engine.token_losses(inputs, targets)
            if chosen[own]:
                is_text = targets[:, :-1] < self.first_sentinel
                losses[own, 0] = token_losses.mean(1)
                losses[own, 1] = (token_losses[:, :-1] * is_text).sum(1) / is_text.sum(1)
        losses = self.ranks.sum(losses).cpu()
        scores: dict[str, Any] = {
            "validation_loss": losses[:, 0].mean().item(),
            "validation_text_loss": losses[:, 1].mean().item(),
        }
        rows: dict[str, list[int]] = {}
        for row, (language, _) in enumerate(chosen):
            rows.setdefault(language, []).append(row)
        if len(rows) > 1:
            scores["validation_loss_by_language"] = {
                language: losses[own_rows, 0].mean().item() for language, own_rows in rows.items()
            }
        return scores
