"""The shipped profiles on a real Slurm."""

import pytest

from support.cluster import ACCOUNT

pytestmark = pytest.mark.slurm


def train_on_two_nodes(cluster, campaign, codes):
    cluster.host(campaign).configure(nodes=2).table("language", *codes).run()
    for code in codes:
        assert set(campaign.metrics(code, "world_size").values()) == {2}
        assert (campaign.results / "models" / code / "hf/model.safetensors").exists()
    jobs = cluster.jobs(campaign)
    assert len(jobs) == 5 * len(codes)
    for job in jobs:
        expected = ("standard-g", "2") if job["JobName"].startswith("train-") else ("small", "1")
        assert (job["Partition"], job["NNodes"], job["Account"]) == (*expected, ACCOUNT)
    assert "Nothing to be done" in campaign.run()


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
