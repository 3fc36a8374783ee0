"""Has a release write a small campaign, which every later release must be able to go on with.

    PYTHONPATH=RELEASE/workflow/src:tests python tests/compatibility/store_campaign.py OUTPUT

RELEASE is a checkout of that release, and OUTPUT gets campaign.tar.xz and losses.json. It needs the
test cluster. All text is synthetic.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd

from support import runs, text
from support.campaigns import SHAPE, Campaign
from support.cluster import Cluster
from support.tasks import colour_examples, write_examples

FINISHED, QUEUED, STOPPED, TUNED = "nno_Latn", "fao_Latn", "both", "tuned"


def write_inputs(campaign):
    campaign.languages(FINISHED, QUEUED, documents=100)
    campaign.table("language\tmixtures", f"{FINISHED}\t{STOPPED}", f"{QUEUED}\t{STOPPED}")
    write_examples(campaign.folder / "train.jsonl", colour_examples(32))
    write_examples(campaign.folder / "dev.jsonl", colour_examples(4, seed=1))
    text.write(campaign.folder / "pairs/nno/data.tsv", b"sen\twrong_sen\tphenomenon\na b\ta c\tA")
    sentences = pd.DataFrame({"tokens": [["Ann", "og", "Oslo"]] * 8, "ner_tags": [[1, 0, 5]] * 8})
    for split in ("train", "test"):
        text.write(campaign.folder / f"ner/nn/{split}-0.parquet", sentences.to_parquet())
    mixture = {"objective": ["span_corruption", "prefix_lm"], "optimiser": "muon"}
    mixture |= {"schedule": "wsd", "weight_decay": 0.1, "checkpoint_every_steps": 20}
    finetune = {"base": FINISHED, "train": "train.jsonl", "validation": "dev.jsonl", "steps": 4}
    evaluation = {"multiblimp": "pairs", "ner": "ner", "ner_settings": {"steps": 2}}
    campaign.configure(
        top={"mixtures": {STOPPED: mixture}, "finetunes": {TUNED: finetune}},
        model=SHAPE | {"d_model": 16, "d_ff": 32, "d_kv": 8},
        vocab_size=448,
        steps=80,
        keep_checkpoints=2,
        compile=False,
    ).configure(top={"evaluation": evaluation | {"held_out_passages": 4}})


def run_halfway(campaign):
    campaign.manyt5("pilot", "--profile", "lumi")
    campaign.run("tokens", *(f"results/models/{name}/scores.json" for name in (FINISHED, TUNED)))

    controller = campaign.start(f"results/models/{STOPPED}/train")
    controller.wait_until(
        lambda: max(campaign.metrics(STOPPED), default=0) >= 20, "step 20", pause=0.005
    )
    with runs.paused(campaign):
        campaign.manyt5("cancel", STOPPED, "--no-wait")
    controller.finish(succeeds=False)

    held = ("--config", "site={sbatch_options: {hold: null}}")
    controller = campaign.start(f"results/models/{QUEUED}/train", *held)
    controller.wait_for_output("is held")
    controller.kill()


def pack(folder, archive):
    shutil.rmtree(folder / ".snakemake")
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(folder, ".")


def main(output):
    output.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster() as cluster,
        Campaign(Path(folder, "campaign")) as campaign,
    ):
        shipped_profiles = shutil.copytree(campaign.folder / "profiles", Path(folder, "profiles"))
        cluster.host(campaign)
        # The release may lack the options with which the tests shorten their waits.
        shutil.copytree(shipped_profiles, campaign.folder / "profiles", dirs_exist_ok=True)
        write_inputs(campaign)
        run_halfway(campaign)
        pack(campaign.folder, output / "campaign.tar.xz")

        cluster.ask("scontrol", "release", *cluster.queue(campaign))
        campaign.run("models")
        losses = {
            name: {key: campaign.metrics(name, key) for key in ("loss", "validation_loss")}
            for name in (QUEUED, STOPPED)
        }
    (output / "losses.json").write_text(json.dumps(losses, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
