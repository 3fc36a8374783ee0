"""The shipped profiles on a real Slurm."""

import sys

import pytest

from support import stand_in, text
from support.campaigns import Campaign
from support.cluster import ACCOUNT

pytestmark = pytest.mark.slurm


def train_on_two_nodes(cluster, campaign, codes):
    cluster.host(campaign).configure(nodes=2).table("language", *codes).run()
    for code in codes:
        assert set(campaign.metrics(code, "world_size").values()) == {2}
        assert (campaign.results / "models" / code / "hf/model.safetensors").exists()
    jobs = cluster.jobs(campaign)
    assert len(jobs) == 6 * len(codes)
    for job in jobs:
        expected = ("standard-g", "2") if job["JobName"].startswith("train-") else ("small", "1")
        assert (job["Partition"], job["NNodes"], job["Account"]) == (*expected, ACCOUNT)
    assert "Nothing to be done" in campaign.run()


@pytest.mark.slow
@pytest.mark.real_text
def test_two_real_languages_train_on_two_nodes(cluster, campaign, real_corpus):
    campaign.configure(top={"corpus": str(real_corpus)}, model="tiny", vocab_size=2_000)
    train_on_two_nodes(cluster, campaign, ["fao_Latn", "nld_Latn"])


def test_the_generic_profile_submits_too(cluster, campaign):
    cluster.host(campaign, cpu_partition="small").languages("nno_Latn")
    campaign.profile = "slurm"
    campaign.run("results/text/nno_Latn")
    assert [job["JobName"].rpartition("-")[0] for job in cluster.jobs(campaign)] == [
        "shard-nno_Latn"
    ]
    assert campaign.manifest("text/nno_Latn")["documents_read"] == 200


STAND_IN_SINGULARITY = """\
#!/bin/bash
# Checks the container line, notes the environment, and runs the command on the host.
[[ $1 == run && $2 == --bind && $3 == *.sqsh:/user-software:image-src=/ && -f $4 ]] || exit 9
[[ $5 == python && -d $MIOPEN_USER_DB_PATH ]] || exit 9
env >"env-$SLURM_JOB_NAME-$SLURM_PROCID.txt"
shift 5
exec "{python}" "$@"
"""


def with_stand_in_container(campaign):
    tools = campaign.folder / "bin"
    text.write(tools / "singularity", STAND_IN_SINGULARITY.format(python=sys.executable).encode())
    text.write(tools / "module", b'#!/bin/sh\necho "$@" >>modules.txt\n')
    for tool in tools.iterdir():
        tool.chmod(0o755)
    campaign.environment["PATH"] = f"{tools}:{campaign.environment['PATH']}"
    text.write(campaign.folder / "envs/lumi-overlay.sqsh", b"")
    del campaign.config["site"]["modules"]
    image = text.write(campaign.folder / "an image's.sif", b"")
    return campaign.configure(site={"container": str(image)})


def test_the_container_line_in_a_folder_with_an_awkward_name(cluster, tmp_path):
    with Campaign(tmp_path / 'it\'s a "$HOME" #1 100%') as campaign:
        with_stand_in_container(cluster.host(campaign)).languages("nno_Latn")
        campaign.environment |= {"NCCL_NET_GDR_LEVEL": "PHB", "SBATCH_PARTITION": "dev-g"}
        campaign.run("results/text/nno_Latn")
    assert [job["Partition"] for job in cluster.jobs(campaign)] == ["small"]
    assert "documents to train on" in campaign.log("shard", "nno_Latn")
    assert "load lumi-aif-singularity-bindings" in (campaign.folder / "modules.txt").read_text()
    environment = next(campaign.folder.glob("env-shard-*")).read_text()
    assert "NCCL_NET_GDR_LEVEL" not in environment
    assert "RCCL_MSCCL_ENABLE=0" in environment
    assert f"TRITON_CACHE_DIR=/tmp/manyt5-0-{cluster.jobs(campaign)[0]['JobID']}/" in environment


def test_the_shipped_gpu_request_is_one_that_slurm_grants(cluster, campaign):
    stand_in.install(cluster.host(campaign), "crash")
    campaign.configure(site={"retries_without_progress": 0}, nodes=2, sequences_per_step=16)
    for key in ("accelerator", "devices_per_node", "cores_per_device"):
        del campaign.config["site"][key]
    campaign.run(*stand_in.trainings(campaign.configure(), "nno_Latn"), succeeds=False)
    (job,) = cluster.jobs(campaign)
    assert {"cpu=112", "gres/gpu=16", "node=2"} <= set(job["AllocTRES"].split(","))
    script = next(campaign.results.rglob("*_submission.sh")).read_text()
    for words in ("--gpus-per-node=8", "--ntasks-per-node=8", "--mem=491520M", "open-mode=append"):
        assert words in script
    assert "--cpu-bind=mask_cpu:0x00fe000000000000,0xfe00000000000000," in script


def test_a_job_that_cannot_fit_its_partition_is_refused_before_any_submission(cluster, campaign):
    cluster.host(campaign, gpu_partition="small-g").languages("nno_Latn").configure(nodes=8)
    assert "8 nodes, and the partition small-g allows 4" in campaign.run(succeeds=False)
    assert not cluster.jobs(campaign)


def test_doctor(cluster, campaign):
    with_stand_in_container(cluster.host(campaign)).languages("nno_Latn")
    output = campaign.manyt5("doctor", "--profile", "lumi")
    checks = ("account", "partitions", "image", "corpus", "tasks and evaluation files", "space")
    assert [line.split(maxsplit=1) for line in output.splitlines()] == [["ok", c] for c in checks]
    assert not cluster.jobs(campaign)
    faults = {"account": "project_1", "container": "none.sif", "gpu_partition": "nowhere"}
    campaign.configure(site=faults, model="xxl", keep_checkpoints=10**6)
    campaign.table("language", "fao_Latn")
    output = campaign.manyt5("doctor", "--profile", "lumi", succeeds=False)
    assert output.count("FAILED") == 5
    assert f"yours are: {ACCOUNT}" in output


@pytest.mark.slow
def test_two_nodes_of_eight_ranks(cluster, campaign):
    cluster.host(campaign, devices_per_node=8).configure(nodes=2, sequences_per_step=32)
    with_stand_in_container(campaign).languages("nno_Latn").run()
    assert set(campaign.metrics("nno_Latn", "world_size").values()) == {16}
    assert len(list(campaign.folder.glob("env-train-*"))) == 16
    assert (campaign.results / "models/nno_Latn/hf/model.safetensors").exists()
