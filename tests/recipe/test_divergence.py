import math
import random

import pytest

from manyt5.recipe.divergence import LossWatch

UNIFORM = math.log(32_768)


def stops_at(losses, targets=10_000):
    watch = LossWatch(UNIFORM)
    for step, loss in enumerate(losses, 1):
        watch.add(loss * targets, targets)
        if watch.has_diverged(50, step == len(losses)):
            return step
    return None


@pytest.mark.parametrize(
    ("losses", "step"),
    [
        ([11] + [2] * 99 + [6.5] * 200, 150),
        ([11] + [9.5] * 99 + [10.6] * 200, 150),
        ([11] + [500] * 200, 51),
        ([11, 900], 2),
        ([11] + [2] * 99 + [6.5] * 10, 110),
        ([11] + [2] * 99 + [9] * 49 + [2] * 50, None),
        ([11] + [2] * 99 + [12], None),
        ([11] * 500, None),
        ([90 - step / 10 for step in range(500)], None),
    ],
)
def test_only_a_loss_that_stays_high_stops_a_run(losses, step):
    assert stops_at(losses) == step


@pytest.mark.parametrize("seed", range(5))
def test_batches_of_one_short_example_never_stop_a_run(seed):
    generator = random.Random(seed)
    for steps in [2, 5, 15, 60] * 50 + [5_000]:
        means = [0.2 + 3 * math.exp(-step / 300) for step in range(steps)]
        losses = [min(3 * UNIFORM, generator.expovariate(1 / mean)) for mean in means]
        assert stops_at(losses, targets=3) is None
