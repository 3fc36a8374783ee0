"""The whole path on one machine, and what later runs make of it."""

import math
import os
import shutil

import pytest

from support.campaigns import Campaign, job_counts

MODEL = "nno_Latn"
NOTHING = "Nothing to be done"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with Campaign(tmp_path_factory.mktemp("runs") / 'it\'s a $HOME "folder"') as campaign:
        campaign.configure(site={"devices_per_node": 2}, top={"results": "my $(results)'s"})
        campaign.output = campaign.languages(MODEL).run()
        yield campaign


@pytest.fixture
def moved(finished, campaign):
    shutil.copytree(finished.folder, campaign.folder, dirs_exist_ok=True)
    campaign.config = {**finished.config, "site": dict(finished.config["site"])}
    return campaign


def test_two_ranks_train_and_the_results_lie_where_the_docs_say(finished):
    assert set(finished.metrics(MODEL, "world_size").values()) == {2}
    assert "step 6/6" in finished.output
    assert "0m00s left" in finished.log("train", MODEL)
    for path in ("tokenizer/spiece.model", f"tokens/{MODEL}", "train/checkpoints", "hf/README.md"):
        assert (finished.results / "models" / MODEL / path).exists()
    text = finished.manifest(f"text/{MODEL}")
    assert text["documents_read"] == 200 == text["documents_train"] + text["documents_validation"]


def test_a_second_run_does_nothing(finished):
    assert NOTHING in finished.run()
    paths = ("hf", "hf/model.safetensors", "train/manifest.json", "tokenizer/spiece.model")
    targets = [finished.results / "models" / MODEL / path for path in paths]
    assert NOTHING in finished.run("tokens", "models", *targets)


def test_adding_a_row_runs_only_that_language(moved):
    before = moved.file_states(f"models/{MODEL}") | moved.file_states(f"text/{MODEL}")
    output = (
        moved.configure(site={"devices_per_node": 1}).languages("fao_Latn", MODEL).run("models")
    )
    assert job_counts(output) == {
        "shard": 1,
        "tokenizer": 1,
        "tokenize": 1,
        "train": 1,
        "export": 1,
    }
    assert (moved.results / "models/fao_Latn/hf/model.safetensors").exists()
    assert moved.file_states(f"models/{MODEL}") | moved.file_states(f"text/{MODEL}") == before


def test_no_flag_rule_text_or_file_time_retrains_a_model(moved):
    before = moved.file_states("models")
    with (moved.folder / "Snakefile").open("a") as snakefile:
        snakefile.write('\nworkflow.get_rule("train").shellcmd += " # changed"\n')
    files = sorted((path for path in moved.folder.rglob("*") if path.is_file()), reverse=True)
    for number, path in enumerate(files):
        os.utime(path, (number, number))
    assert not job_counts(moved.run("--forceall"))
    shutil.rmtree(moved.folder / ".snakemake")
    assert not job_counts(moved.run("--forcerun", "train", "shard"))
    assert moved.file_states("models") == before


def test_forcing_a_finished_training_by_its_path_only_restores_the_manifest(moved):
    before = moved.file_states("models")
    (moved.results / "models" / MODEL / "train/manifest.json").unlink()
    moved.run(moved.results / "models" / MODEL / "train/manifest.json", "--force")
    assert moved.file_states("models") == before


def test_a_purge_under_a_finished_model_needs_no_work(moved):
    model = moved.results / "models" / MODEL
    for folder in (moved.folder / "corpus", moved.results / "text", model / "tokens"):
        shutil.rmtree(folder)
    assert not job_counts(moved.run("all", "tokens"))
    (model / "hf").rename(model / "kept")
    shutil.rmtree(model / "tokenizer")
    assert moved.pending() == [f"export {MODEL}"]
    (model / "kept").rename(model / "hf")
    shutil.rmtree(model / "train")
    assert moved.pending() == []


def test_a_changed_setting_is_named_and_stops_only_the_targets_that_need_its_model(moved):
    before = moved.file_states(f"models/{MODEL}")
    moved.configure(learning_rate=0.5).languages(MODEL, "fao_Latn")
    output = moved.run("tokens", moved.results / "models" / MODEL / "hf", succeeds=False)
    summary = output.rpartition(f"manyt5: {MODEL} has finished training")[2]
    assert "learning_rate changed from" in summary
    assert f"manyt5 retrain {MODEL}" in summary
    assert "Traceback" not in output
    assert moved.manifest("models/fao_Latn/tokens/fao_Latn")["tokens_train"] > 0
    assert moved.file_states(f"models/{MODEL}") == before
    assert NOTHING in moved.run(moved.results / "models/fao_Latn/tokenizer")


def test_a_cheap_stage_redoes_itself_when_its_setting_changes(campaign):
    campaign.languages(MODEL).run_stages()
    output = campaign.configure(vocab_size=500).run("tokens")
    assert job_counts(output) == {"tokenizer": 1, "tokenize": 1}
    assert campaign.manifest(f"models/{MODEL}/tokenizer")["vocab_size"] == 500
    assert campaign.pending() == [f"train {MODEL}", f"export {MODEL}"]


def test_one_language_fails_and_the_others_finish(campaign):
    campaign.languages("fao_Latn", MODEL)
    damaged = campaign.corpus("fao_Latn") / "5_1.jsonl.zst"
    damaged.write_bytes(damaged.read_bytes()[:-20])
    summary = campaign.run("tokens", succeeds=False).rpartition("manyt5: shard fao_Latn failed")[2]
    assert "5_1.jsonl.zst is truncated" in summary
    assert "results/logs/shard/fao_Latn.log" in summary
    assert campaign.manifest(f"models/{MODEL}/tokens/{MODEL}")["tokens_train"] > 0


@pytest.mark.slow
@pytest.mark.real_text
def test_nine_real_languages_reach_their_exports(campaign, real_corpus):
    codes = sorted(path.name for path in real_corpus.iterdir() if path.is_dir())
    assert len(codes) == 9
    campaign.configure(top={"corpus": str(real_corpus)}, model="tiny", vocab_size=4_000, steps=20)
    campaign.configure(tokenizer_sample_characters=300_000).table("language", *codes).run("models")
    for code in codes:
        assert (campaign.results / "models" / code / "hf/model.safetensors").exists()
        losses = campaign.metrics(code)
        vocab_size = campaign.manifest(f"models/{code}/tokenizer")["vocab_size"]
        # Logits of unit variance add half a nat, and the few sentinels make it vary.
        assert losses[1] == pytest.approx(math.log(vocab_size) + 0.5, abs=0.7)
        assert losses[20] < losses[1] - 1


def test_a_model_whose_training_and_record_are_purged_is_not_retrained(moved):
    shutil.rmtree(moved.results / "models" / MODEL / "train")
    (moved.results / "models" / MODEL / "hf/record.json").unlink()
    before = moved.file_states("models")
    assert f"manyt5 retrain {MODEL}" in moved.run(succeeds=False)
    assert moved.file_states("models") == before
