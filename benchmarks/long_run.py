"""Measures the memory of the report and of a resume, with few rows of metrics and with many.

The model is tiny, so that the difference is what the metrics add. Every hundredth step has a
validation row with the losses of 198 languages.
"""

import argparse
import json
import random
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from measuring import measure
from small_campaign import mixture_of, token_stores

from manyt5.files.storage import read_json, write_json
from manyt5.results.checkpoint_folders import CheckpointFolders
from manyt5.results.paths import MANIFEST, METRICS, PROGRESS

LANGUAGES, VALIDATE_EVERY_STEPS = 198, 100
SHAPE = {"d_model": 32, "d_ff": 64, "heads": 2, "d_kv": 16}
SETTINGS = {
    "model": SHAPE | {"encoder_layers": 1, "decoder_layers": 1},
    "vocab_size": 500,
    "input_length": 32,
    "sequences_per_step": 4,
    "steps": 2,
    "schedule": "constant",
    "validation_sequences": 8,
}
SITE = {"accelerator": "cpu", "devices_per_node": 1, "cores_per_device": 1}


def write_corpus(folder: Path) -> Path:
    folder.mkdir()
    words = ["".join(random.choices("abcdefghijklmnop", k=5)) for _ in range(500)]
    texts = (" ".join(random.choices(words, k=100)) for _ in range(300))
    (folder / "text.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    return folder


def pretend_to_have_logged(folder: Path, rows: int) -> int:
    """Writes so many rows of metrics, moves the checkpoint to their last step, and gives that."""
    steps = rows - rows // (VALIDATE_EVERY_STEPS + 1)
    real = json.loads((folder / METRICS).read_text().partition("\n")[0])
    with (folder / METRICS).open("w") as file:
        for step in range(1, steps + 1):
            loss = 6 + random.random() / 10
            row = real | {"step": step, "loss": loss, "share_of_peak": random.random()}
            print(json.dumps(row), file=file)
            if step % VALIDATE_EVERY_STEPS == 0:
                each = {f"l{n:03}_Latn": loss + random.random() for n in range(LANGUAGES)}
                row = {"step": step, "validation_loss": loss, "validation_loss_by_language": each}
                print(json.dumps(row), file=file)
    checkpoints = CheckpointFolders(folder)
    moved = checkpoints.folder(checkpoints.steps()[-1]).rename(checkpoints.folder(steps))
    write_json(moved / MANIFEST, {**(read_json(moved / MANIFEST) or {}), "step": steps})
    write_json(folder / PROGRESS, {"step": steps})
    return steps


def train(folder: Path, corpus: Path, **settings: int) -> list[str]:
    """Prepares a training, and gives the command that runs it."""
    model = mixture_of(folder, [corpus], SETTINGS | settings, SITE)
    token_stores(model)
    (folder / "spec.json").write_bytes(model.train.spec.file_content())
    return [sys.executable, "-m", "manyt5.worker", str(folder / "spec.json")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    most_rows = parser.parse_args().rows
    random.seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        corpus, folder = write_corpus(Path(temporary, "und")), Path(temporary, "campaign")
        first_start = train(folder, corpus)
        train_folder = folder / "results/models/all/train"
        with chdir(folder):
            measure(first_start)
            print("| Rows | File, MB | Report, MB | Resume, MB | Report, CPU s | Resume, CPU s |")
            for rows in (10, most_rows):
                steps = pretend_to_have_logged(train_folder, rows)
                resume = measure(train(folder, corpus, extend_to_steps=steps + 2))
                report = measure([sys.executable, "-m", "manyt5.cli", "report", "--profile=local"])
                size_mb = (train_folder / METRICS).stat().st_size / 1e6
                figures = (size_mb, report.peak_mb, resume.peak_mb)
                figures += (report.cpu_seconds, resume.cpu_seconds)
                print(f"| {rows:,} | " + " | ".join(f"{each:,.0f}" for each in figures) + " |")


if __name__ == "__main__":
    main()
