"""The learning rate over a run."""

import math

FINAL_RATE_SHARE = 0.01


def default_warmup_steps(steps: int) -> int:
    return max(1, min(steps // 10, 2_000))


def rate_share(step: int, warmup_steps: int, steps: int) -> float:
    """The share of the peak rate at `step`, counted from 1: a linear ramp, then a cosine."""
    if step <= warmup_steps:
        return step / warmup_steps
    decayed = (step - warmup_steps) / (steps - warmup_steps)
    return FINAL_RATE_SHARE + (1 - FINAL_RATE_SHARE) * (1 + math.cos(math.pi * decayed)) / 2
