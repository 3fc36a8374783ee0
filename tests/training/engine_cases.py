"""One rank of test_engine.py. DeepSpeed takes seconds to import, so all cases share a process."""

import sys
from pathlib import Path

import torch

from manyt5.campaign.settings import RecipeSettings
from manyt5.model.initialisation import new_model
from manyt5.recipe.layout import Layout
from manyt5.recipe.shapes import Shape

SHAPE = Shape(d_model=24, d_ff=40, heads=3, d_kv=8, encoder_layers=2, decoder_layers=1)
VOCAB_SIZE = 101
# The clip is low enough to bite at every step.
SETTINGS = RecipeSettings(gradient_clip=0.5, weight_decay=0.1, z_loss=1e-3)
RATES = [0.01, 0.02, 0.02, 0.015, 0.01, 0.005]
SAVED_AFTER = 3
# Sequences per device, micro-steps, ZeRO stage, offload, activation checkpointing; and the type.
CASES = {
    "zero1": (4, 1, 1, False, False, torch.float32),
    "zero1-accumulating": (2, 2, 1, False, False, torch.float32),
    "zero2-accumulating": (1, 4, 2, False, False, torch.float32),
    "zero2-offload": (2, 2, 2, True, False, torch.float32),
    "zero3": (2, 2, 3, False, False, torch.float32),
    "zero3-offload-recomputing": (4, 1, 3, True, True, torch.float32),
    "zero1-bf16": (2, 2, 1, False, False, torch.bfloat16),
    "zero2-bf16": (4, 1, 2, False, True, torch.bfloat16),
    "zero3-bf16": (4, 1, 3, False, False, torch.bfloat16),
}


def global_batch(step):
    generator = torch.Generator().manual_seed(step)
    return [torch.randint(20, (8, length), generator=generator) for length in (20, 7)]


class Case:
    def __init__(self, name, ranks, seed=1):
        from manyt5.training.engine import Engine

        *choices, dtype = CASES[name]
        self.ranks, self.layout = ranks, Layout(ranks.world_size, *choices)
        recomputing = self.layout.activation_checkpointing
        self.model = new_model(SHAPE, VOCAB_SIZE, seed, SETTINGS.z_loss, recomputing, dtype)
        self.engine = Engine(self.model, SETTINGS, self.layout, ranks.device)

    def step(self, step, rate=None):
        own = [rows.chunk(self.ranks.world_size)[self.ranks.rank] for rows in global_batch(step)]
        micro_batches = zip(*(r.split(self.layout.sequences_per_device) for r in own), strict=True)
        loss = self.engine.step(list(micro_batches), RATES[step] if rate is None else rate)
        return self.ranks.sum(loss).item() / self.ranks.world_size

    def poisoned_step(self):
        """One rank's gradient overflows in one place, while the loss stays finite."""
        factor = float("inf") if self.ranks.is_first else 1.0

        def poison(module, inputs, output):
            output.register_hook(lambda gradient: gradient * factor)

        hook = self.model.encoder.block[0].register_forward_hook(poison)
        self.step(0)
        hook.remove()
        return self.engine.update_was_applied

    def resume(self, checkpoints):
        self.step(0, rate=0.0)
        checkpoints.restore(self.engine, checkpoints.newest_whole())
        return [self.step(step) for step in range(SAVED_AFTER, len(RATES))]

    def weights(self):
        return {name: self.engine.whole(name, "weight").clone() for name in self.engine.sizes}


def main(folder):
    from manyt5.training import checkpoint_files
    from manyt5.training.checkpoints import Checkpoints
    from manyt5.training.ranks import join_ranks

    checkpoint_files._WEIGHTS_PER_PART = 10_000
    ranks, results = join_ranks("cpu", 1), {}
    for name in CASES:
        case, checkpoints = Case(name, ranks), Checkpoints(folder / name, ranks, print)
        losses = [case.step(step) for step in range(SAVED_AFTER)]
        result = {"gradient_norm": case.engine.gradient_norm}
        checkpoints.save(case.engine, SAVED_AFTER, None)
        result["poison_was_applied"] = case.poisoned_step()
        result["losses"] = losses + [case.step(step) for step in range(SAVED_AFTER, len(RATES))]
        result["weights"] = case.weights()
        resumed = Case(name, ranks, seed=2)
        result["resumed_losses"] = resumed.resume(checkpoints)
        result["resumed_weights"] = resumed.weights()
        from_zero1 = Checkpoints(folder / "zero1", ranks, print)
        result["losses_resumed_from_zero1"] = Case(name, ranks, seed=2).resume(from_zero1)
        results[name] = result
    if ranks.is_first:
        torch.save(results, folder / "results.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
