"""Trains a mixture's tokenizer on samples of several sizes, and prints what each took."""

import argparse
import sys
import tempfile
from pathlib import Path

from measuring import measure
from small_campaign import mixture_of

from manyt5.stages.stage import pending_stages
from manyt5.worker.cpu_job import run_cpu_stage

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpora", type=Path, nargs="+", help="one folder for each language")
parser.add_argument("--characters", type=float, nargs="+", default=[1e7, 3e7])
parser.add_argument("--vocab-size", type=int, default=250_112)
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    for characters in arguments.characters:
        # With alpha 1, no language is asked for more text than it has.
        settings = {"vocab_size": arguments.vocab_size, "sampling": {"alpha": 1}}
        settings["tokenizer_sample_characters"] = int(characters)
        tokenizer = mixture_of(Path(folder, "campaign"), arguments.corpora, settings).tokenizer
        for stage in pending_stages(tokenizer.upstream):
            run_cpu_stage(stage.spec, cores=1)
        Path(folder, "spec.json").write_text(tokenizer.spec.model_dump_json())
        usage = measure([sys.executable, "-m", "manyt5.worker", Path(folder, "spec.json")])
        pieces = tokenizer.spec.finished_manifest().pieces
        print(f"{characters:,.0f} characters gave {pieces:,} pieces: {usage}", flush=True)
