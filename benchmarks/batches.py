"""Makes batches at length 512 from a token store of a given size, and prints their rate."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from manyt5.data.batches import Examples
from manyt5.data.token_store import TOKENS_PER_FILE, TokenWriter
from manyt5.recipe.spans import span_lengths

# One rank's part of each step in the shipped recipe.
SEQUENCES_PER_STEP, SEQUENCES_PER_DEVICE = 5_760, 45

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tokens", type=float)
parser.add_argument("--steps", type=int, default=2_000)
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as name:
    writer = TokenWriter(Path(name), "train", 0, TOKENS_PER_FILE)
    ids = np.random.default_rng(0).integers(2, 32_000, 10**6, dtype="<u2")
    while writer.tokens < arguments.tokens:
        writer.append(ids)
    writer.flush()
    manifest = {
        "tokens_train": writer.tokens,
        "tokens_validation": 0,
        "dtype": "<u2",
        "tokens_per_file": TOKENS_PER_FILE,
        "window_tokens": 2**25,
    }
    examples = Examples(
        {"x": (Path(name), manifest)}, {"x": 1}, span_lengths(512, 0.15, 3), 32_768, 1
    )
    started = time.process_time()
    for first in range(0, arguments.steps * SEQUENCES_PER_STEP, SEQUENCES_PER_STEP):
        batch = examples.train_batch(range(first, first + SEQUENCES_PER_DEVICE))
        if not (batch.inputs.all() and batch.targets.all()):
            raise SystemExit("a batch has padding")
    rate = arguments.steps * SEQUENCES_PER_DEVICE / (time.process_time() - started)

peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
print(
    f"{writer.tokens:,} tokens: {rate:,.0f} examples per CPU second, no padding, "
    f"peak memory {peak_kib * 1024 / 1e6:.0f} MB"
)
