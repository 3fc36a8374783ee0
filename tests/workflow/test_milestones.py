"""Milestones are exported and scored while their training goes on."""

import csv

import pytest

from support import runs
from support.runs import MODEL

EVALUATION = {"held_out_passages": 2, "passage_characters": 200}


def with_milestones(campaign, *steps):
    runs.prepare(campaign).configure(score_milestones=True, milestone_steps=list(steps))
    return campaign.configure(top={"evaluation": EVALUATION})


@pytest.mark.whole_path
@pytest.mark.parametrize("site", ["local", pytest.param("lumi", marks=pytest.mark.slurm)])
def test_a_milestone_is_scored_before_the_training_ends(campaign, request, site):
    if site == "lumi":
        request.getfixturevalue("cluster").host(campaign)
    controller = with_milestones(campaign, 2, 10**6).start()
    folder = campaign.results / "models" / MODEL
    controller.wait_until(lambda: 2 in campaign.checkpoints(MODEL).steps(), "step 2", pause=0.02)
    with runs.paused(campaign):
        controller.wait_until((folder / "evaluation-step-2/manifest.json").exists, "its scores")
        assert not (folder / "train/manifest.json").exists()
    controller.finish()

    assert campaign.manifest(folder / "hf-step-2")["step"] == 2
    with (campaign.results / "scores.tsv").open() as file:
        rows = [r for r in csv.DictReader(file, delimiter="\t") if r["measure"] == "bits_per_byte"]
    early, final = ({row["step"]: float(row["value"]) for row in rows}[key] for key in ("2", ""))
    assert early > final
    assert 'aria-label="Score over' in (campaign.results / "report.html").read_text()
    assert "These stay" not in campaign.manyt5("clean", "--yes")
    assert not campaign.checkpoints(MODEL).steps()
    assert "Nothing to be done" in campaign.run("-n")


@pytest.mark.slurm
@pytest.mark.whole_path
def test_a_milestone_s_job_does_not_wait_for_a_training_that_has_failed(cluster, campaign):
    with_milestones(cluster.host(campaign, python="false", retries_without_progress=0), 2)
    output = campaign.run(f"results/models/{MODEL}/hf-step-2", succeeds=False)
    assert "did not get that far" in output
    assert not cluster.jobs(campaign, "export")


def test_a_milestone_that_the_run_never_saves_fails_nothing(campaign):
    campaign.languages(MODEL).configure(top={"evaluation": EVALUATION}).run_stages()
    queued = campaign.spec("train", MODEL)
    campaign.configure(score_milestones=True, milestone_steps=[2])
    planned = [campaign.spec(rule, f"{MODEL}.2") for rule in ("export_step", "evaluate_step")]
    campaign.start_spec(queued).finish()
    output = "".join(campaign.start_spec(spec).finish() for spec in planned)
    assert "has no checkpoint of step 2" in output
    assert not (campaign.results / "models" / MODEL / "evaluation-step-2/scores.json").exists()
