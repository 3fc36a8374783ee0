"""Jobs as LUMI runs them: in a real container with the image's versions, after a real `module`."""

import json
from pathlib import Path

import pytest
import transformers

from manyt5.settings.site import Site
from manyt5.workflow.shell import python_line
from support import text
from support.campaigns import Campaign
from support.cluster import ACCOUNT
from support.compiling import QUICK_BUILDS
from support.image import MODULE, environments
from support.waiting import wait_for

pytestmark = [pytest.mark.slurm, pytest.mark.container]
MODEL = "nld_Latn"


@pytest.mark.whole_path
@pytest.mark.real_text
def test_real_text_becomes_a_scored_model_through_submit(
    cluster, image, overlay, real_corpus, tmp_path
):
    with Campaign(tmp_path / 'it\'s a "$HOME" #1 100%') as campaign:
        image.host(cluster.host(campaign), overlay).table("language", MODEL).hide_modules()
        evaluation = {"multiblimp": str(real_corpus.parent / "eval/multiblimp")}
        top = {"corpus": str(real_corpus), "results": "my $(results)'s", "evaluation": evaluation}
        campaign.configure(top=top, nodes=2, precision="bf16", compile=True, steps=60)
        campaign.configure(vocab_size=2_000, tokenizer_sample_characters=300_000)
        campaign.environment |= {"NCCL_NET_GDR_LEVEL": "PHB", "SBATCH_PARTITION": "dev-g"}
        campaign.environment |= QUICK_BUILDS
        # With the sizes of the check at the start, the training finds its blocks compiled already.
        shape = campaign.config["defaults"]["model"] | {"d_model": 64, "d_ff": 64}
        campaign.configure(model=shape, sequences_per_device=2)

        assert "ok      image" in campaign.manyt5("doctor", "--profile", "lumi")
        campaign.manyt5("submit", "--profile", "lumi")
        wait_for(lambda: not cluster.queue(campaign), "the campaign's end", seconds=1500, pause=1)

    logs = "\n".join(path.read_text() for path in (campaign.results / "logs").rglob("*.log"))
    jobs = {job["JobName"].split("-")[0]: job for job in cluster.jobs(campaign)}
    rules = ["controller", "shard", "tokenizer", "tokenize", "train", "export", "evaluate"]
    ends = [(rule, job["State"]) for rule, job in jobs.items()]
    assert ends == [(rule, "COMPLETED") for rule in rules], logs
    for rule, job in jobs.items():
        expected = ("standard-g", "2") if rule == "train" else ("small", "1")
        assert (job["Partition"], job["NNodes"], job["Account"]) == (*expected, ACCOUNT)
    assert "documents to train on" in campaign.log("shard", MODEL)
    assert "attempt 2" not in logs

    ranks = environments(campaign, "train")
    assert [rank["SLURMD_NODENAME"] for rank in ranks] == ["nid005001", "nid005002"]
    for task in [*ranks, *environments(campaign, "shard")]:
        assert (task["LOADEDMODULES"], task["RCCL_MSCCL_ENABLE"]) == (MODULE, "0")
        assert task["APPTAINER_CONTAINER"] == str(image.path)
        assert "NCCL_NET_GDR_LEVEL" not in task
        assert task["TRITON_CACHE_DIR"].startswith(f"{tmp_path}/manyt5-0-{task['SLURM_JOB_ID']}/")
        assert Path(task["MIOPEN_USER_DB_PATH"]).is_dir()
    assert any(Path(ranks[0]["TORCHINDUCTOR_CACHE_DIR"]).rglob("*.so"))

    folder = campaign.results / "models" / MODEL
    (attempt,) = json.loads((folder / "train/attempts.json").read_text())["attempts"]
    assert (attempt["layout"]["compile"], attempt["layout"]["devices"]) == (True, 2)
    assert campaign.manifest(folder / "train")["precision"] == "bf16"
    assert "which is slower" not in logs
    assert campaign.metrics(MODEL, "validation_loss")[60] < campaign.metrics(MODEL)[1] - 1.5
    scores = json.loads((folder / "scores.json").read_text())
    assert scores["multiblimp"][MODEL]["pairs"] == 722
    assert 1 < scores["held_out"][MODEL]["bits_per_byte"] < 6
    assert "1 of 1" in (campaign.results / "report.html").read_text()
    assert (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(folder / "hf").config.vocab_size == 2000
    )


@pytest.mark.whole_path
def test_the_overlay_has_what_the_image_lacks_and_nothing_that_it_has(image, overlay):
    listing = image.call("unsquashfs", "-l", overlay).splitlines()
    packages = {line.split("/")[1] for line in listing if line.startswith("squashfs-root/")}
    assert {"orjson", "pyarrow", "sacrebleu", "tensorboard"} <= packages
    assert not {"numpy", "torch", "pydantic"} & packages
    assert [old.read_text() for old in overlay.parent.glob("old-*.sqsh")] == ["an earlier one"]
    script = overlay.with_name("lumi-overlay.sh")
    assert "no image at none.sif" in image.call(script, "none.sif", succeeds=False)


@pytest.mark.whole_path
@pytest.mark.parametrize(
    "command",
    [
        pytest.param(["singularity", "run"], id="an older site.yaml"),
        ["apptainer", "--quiet", "run", "--no-eval"],
        ["singularity", "exec"],
    ],
)
def test_every_word_reaches_python_in_the_container_as_text(image, command):
    words = ['it\'s "$HOME" `id` $(id) a\\b *', "", "two\nlines"]
    site = Site(container=str(image.path), container_command=command)
    line = python_line(site, ["-c", "import json, sys; print(json.dumps(sys.argv[1:]))", *words])
    assert json.loads(image.call("bash", "-c", line)) == words


@pytest.mark.whole_path
def test_a_queued_job_follows_a_changed_image(cluster, image, overlay, campaign):
    image.host(cluster.host(campaign), overlay).languages(MODEL)
    withdrawn = text.write(campaign.folder / "withdrawn.sif", b"it no longer starts")
    campaign.configure(site={"container": str(withdrawn), "sbatch_options": {"hold": None}})
    controller = campaign.start(f"results/text/{MODEL}")
    controller.wait_for_output("is held")
    controller.kill()

    campaign.configure(site={"container": str(image.path)})
    controller = campaign.start(f"results/text/{MODEL}")
    controller.wait_for_output("attached to Slurm job")
    cluster.ask("scontrol", "release", *cluster.queue(campaign))
    controller.finish()
    assert [job["State"] for job in cluster.jobs(campaign)] == ["COMPLETED"]


@pytest.mark.whole_path
def test_a_missing_overlay_is_named_before_any_job(cluster, image, overlay, campaign):
    image.host(cluster.host(campaign), overlay).languages(MODEL).hide_modules()
    (campaign.folder / "envs/lumi-overlay.sqsh").unlink()
    output = campaign.run(succeeds=False)
    assert "orjson" in output
    assert "build the overlay" in output
    assert not cluster.jobs(campaign)


@pytest.mark.slow
def test_two_nodes_of_eight_ranks(cluster, image, overlay, campaign):
    image.host(cluster.host(campaign, devices_per_node=8), overlay)
    campaign.configure(nodes=2, sequences_per_step=32).languages(MODEL).run()
    assert set(campaign.metrics(MODEL, "world_size").values()) == {16}
    assert len(environments(campaign, "train")) == 16
    assert (campaign.results / "models" / MODEL / "hf/model.safetensors").exists()
