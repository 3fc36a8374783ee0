"""A campaign that a release left half done, opened by today's code and by tomorrow's."""

import ast
import json
import shlex
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from compatibility.store_campaign import FINISHED, QUEUED, STOPPED, TUNED
from manyt5.campaign.assets import PACKAGE, assets_root
from manyt5.campaign.errors import UserError
from manyt5.campaign.paths import Results
from manyt5.campaign.specs import read_spec
from manyt5.workflow.known_jobs import known_jobs
from support.campaigns import Campaign, job_counts

HERE = Path(__file__).parent
LEFT_TO_DO = [f"{rule} {name}" for name in (QUEUED, STOPPED) for rule in ("train", "export")]
# Another processor's instructions move a loss by 1e-6, and a tenth more weight decay by 1e-3.
TOLERANCE = 5e-5


@pytest.fixture(params=sorted(path.name for path in HERE.glob("format-*")))
def stored(request, tmp_path):
    with Campaign(tmp_path / "campaign") as campaign:
        shutil.rmtree(campaign.folder)
        with tarfile.open(HERE / request.param / "campaign.tar.xz") as archive:
            archive.extractall(campaign.folder, filter="tar")
        campaign.config = yaml.safe_load((campaign.folder / "config/config.yaml").read_text())
        campaign.profile = "lumi"
        campaign.losses = json.loads((HERE / request.param / "losses.json").read_text())
        yield campaign


def finished_files(campaign):
    folders = ["text", "pilots", f"models/{FINISHED}", f"models/{TUNED}"]
    folders += [
        f"models/{name}/{part}" for name in (QUEUED, STOPPED) for part in ("tokenizer", "tokens")
    ]
    return {folder: campaign.file_states(folder) for folder in folders}


def assert_the_release_s_losses(campaign, model):
    for key, losses in campaign.losses[model].items():
        expected = {int(step): loss for step, loss in losses.items()}
        assert campaign.metrics(model, key) == pytest.approx(expected, abs=TOLERANCE)


def assert_it_is_seen_as_it_was_left(campaign):
    before = finished_files(campaign)
    status = json.loads(campaign.manyt5("status", "--json"))
    assert status["warnings"] == []
    stages = {each["name"]: (each["stage"], each["step"]) for each in status["models"]}
    stopped_at = campaign.checkpoints(STOPPED).steps()[-1]
    assert stages == {
        FINISHED: ("done", 80),
        QUEUED: ("train", 0),
        STOPPED: ("train", stopped_at),
        TUNED: ("done", 4),
    }
    assert all(each["slurm_job"] for each in status["models"])
    assert job_counts(dry_run := campaign.run("-n")) == {"train": 2, "export": 2}
    assert f"model={FINISHED}" not in dry_run
    assert f"model={TUNED}" not in dry_run
    campaign.manyt5("report")
    assert "2 of 4" in (campaign.results / "report.html").read_text()
    assert f"{FINISHED}\tner" in (campaign.results / "scores.tsv").read_text()
    assert finished_files(campaign) == before

    # With no training to go by, the plan's speed can only be the pilot's.
    (campaign.results / "models" / FINISHED / "train/attempts.json").unlink()
    plan = {each["name"]: each for each in json.loads(campaign.manyt5("plan", "--json"))["models"]}
    (pilot,) = (campaign.results / "pilots").iterdir()
    speed = campaign.manifest(pilot)["tokens_per_second_per_device"]
    assert plan[QUEUED]["tokens_per_second_per_device"] == speed


def test_status_plan_and_report_work_and_nothing_is_redone(stored):
    assert stored.pending() == LEFT_TO_DO
    assert_it_is_seen_as_it_was_left(stored)


def test_each_stored_job_is_known_and_still_wanted(stored, monkeypatch):
    monkeypatch.chdir(stored.folder)
    jobs = known_jobs(Results(Path("results")))
    assert {job.title for job in jobs if not job.is_finished} == {
        f"train {QUEUED}",
        f"train {STOPPED}",
    }
    assert {"pilot", "ner", "finetune"} < {job.rule for job in jobs}
    for job in jobs:
        assert job.folder == read_spec(job.spec_file).folder
        if job.rule != "pilot":
            assert (
                job.ledger.submissions[-1].identity == stored.spec(job.rule, job.label).fingerprint
            )


def test_the_stopped_training_goes_on_with_the_release_s_losses(stored):
    before, stopped_at = finished_files(stored), stored.checkpoints(STOPPED).steps()[-1]
    stored.profile = "local"
    output = stored.run(f"results/models/{STOPPED}/hf")
    assert f"steps {stopped_at + 1} to 80" in output
    assert_the_release_s_losses(stored, STOPPED)
    assert finished_files(stored) == before


@pytest.mark.parametrize("model", [QUEUED, STOPPED])
def test_a_seeded_run_has_the_golden_losses(stored, model):
    """From its first weights on. A refactoring must pass this as it is."""
    shutil.rmtree(stored.results / "models" / model / "train", ignore_errors=True)
    stored.profile = "local"
    assert "steps 1 to 80" in stored.start_worker("train", model).finish()
    assert_the_release_s_losses(stored, model)


@pytest.mark.slurm
def test_the_queued_job_keeps_its_place_and_its_result_is_taken(cluster, stored):
    # Its own script names the folder in which it was stored, so an equal one takes its place.
    folder = stored.results / ".manyt5/jobs/train" / QUEUED
    name = json.loads((folder / "ledger.json").read_text())["job_name"]
    task = shlex.join([sys.executable, str(folder / "submission-1/task.py")])
    options = ["--parsable", "--hold", "--partition=standard-g", f"--job-name={name}"]
    options += [f"--account={stored.config['site']['account']}", f"--chdir={stored.folder}"]
    script = f"export MASTER_ADDR=localhost; {task} begin && srun {task} run"
    job = cluster.ask("sbatch", *options, f"--wrap={script}").strip()

    controller = cluster.host(stored).start(f"results/models/{QUEUED}/hf")
    controller.wait_for_output(f"attached to Slurm job {job}")
    cluster.ask("scontrol", "release", job)
    controller.finish()

    assert [each["JobID"] for each in cluster.jobs(stored, "train")] == [job]
    assert_the_release_s_losses(stored, QUEUED)
    assert stored.manifest(f"models/{QUEUED}/hf")["step"] == 80


def later_release(folder):
    """Gives a copy of manyt5 with a new field in every class that is stored or fingerprinted."""
    package = shutil.copytree(PACKAGE, folder / "manyt5", ignore=shutil.ignore_patterns("__*__"))
    (package / "assets").symlink_to(assets_root())
    defaulted = """TextSettings UpdateSettings RecipeSettings ExecutionSettings TuningSettings Shape
        _Sizes Sampling Objective GivenTokenizer Task Mix Hardware Workload Layout Run Site"""
    added = {name: f"new_in_{name.lower().strip('_')}: int = 7" for name in defaulted.split()}
    added["RecipeSettings"] = "new_in_recipesettings: int | None = 7"
    added |= {"_Sizes": added["Shape"], "Spec": "new_in_spec: int"}
    for path in package.rglob("*.py"):
        source = path.read_text().replace("results_root=", "new_in_spec=1, results_root=")
        tree = ast.parse(source.replace('"results_root":', '"new_in_spec": 1, "results_root":'))
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and node.name in added:
                node.body += ast.parse(added.pop(node.name)).body
        path.write_text(ast.unparse(tree))
    assert not added
    return folder


def test_a_release_with_new_settings_and_fields_strands_nothing(stored, tmp_path):
    stored.environment["PYTHONPATH"] = str(later_release(tmp_path / "later"))
    assert_it_is_seen_as_it_was_left(stored)
    assert "No job was running" in stored.manyt5("cancel", FINISHED)
    assert not list((stored.results / "models" / FINISHED).rglob("cancelled"))

    # Once a new setting is used, it counts like any other.
    shape = stored.config["defaults"]["model"] | {"new_in_shape": 8}
    stored.configure(new_in_recipesettings=None, new_in_textsettings=8, model=shape)
    (refusal, *_) = json.loads(stored.manyt5("status", "--json"))["warnings"]
    for words in ("new_in_recipesettings changed", "'new_in_shape': 8", "new_in_textsettings of"):
        assert words in refusal


def test_a_spec_of_a_later_release_is_shown_or_refused_by_its_version(stored):
    (path,) = (stored.results / ".manyt5/jobs/train" / QUEUED).glob("spec-*.json")
    spec = json.loads(stored.spec("train", QUEUED).file_content())
    assert (spec["format_version"], spec["folder"]) == (1, f"models/{QUEUED}/train")
    path.write_text(json.dumps(spec | {"new_field": 1}))
    assert QUEUED in stored.manyt5("status")
    with pytest.raises(
        UserError, match=r"another release of manyt5, and differs in train\.new_field"
    ):
        read_spec(path)

    path.write_text(json.dumps(spec | {"format_version": 2}))
    assert "has format version 2" in stored.manyt5("status", succeeds=False)
