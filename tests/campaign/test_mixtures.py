"""A mixture's shares, and what it shares with other models."""

import pytest

from manyt5.files.errors import UserError
from support import text

SIZES = {"aaa_Latn": 600, "bbb_Latn": 200, "ccc_Latn": 8, "ddd_Latn": 1}
HEADER = "language\tmonolingual\tmixtures"


@pytest.fixture
def mixed(campaign):
    for code, documents in SIZES.items():
        campaign.languages(code, documents=documents)
    campaign.table(HEADER, *(f"{code}\tno\tmix" for code in SIZES))
    return lambda **own: campaign.configure(top={"mixtures": {"mix": own}})


def test_shares_go_by_the_whole_corpus_and_not_by_its_sample(mixed):
    campaign = mixed(sampling={"alpha": 0.5}).configure(sample_characters=30_000).run_stages()
    big, middle = (campaign.manifest(f"text/{code}") for code in ("aaa_Latn", "bbb_Latn"))
    assert big["characters_train"] == pytest.approx(middle["characters_train"], rel=0.1)

    shares = campaign.start_training("mix").run.shares
    sizes = [len("".join(text.read_hplt(campaign.corpus(code)))) for code in SIZES]
    assert shares["aaa_Latn"] / shares["bbb_Latn"] == pytest.approx(
        (sizes[0] / sizes[1]) ** 0.5, rel=0.1
    )


def test_unimax_caps_the_epochs_of_small_languages_and_tokenizes_only_what_is_read(mixed):
    campaign = mixed(sampling={"unimax_epochs": 2}, steps=80).run_stages()
    languages = campaign.plan()["mix"]["languages"]
    assert languages["aaa_Latn"]["share"] == languages["bbb_Latn"]["share"]
    for small in ("ccc_Latn", "ddd_Latn"):
        assert languages[small]["epochs"] == pytest.approx(2, rel=0.01)
    store = campaign.manifest("models/mix/tokens/aaa_Latn")
    assert store["tokens_train"] < 0.5 * store["tokens_in_text"]


def test_a_budget_beyond_the_cap_is_refused_with_the_numbers(mixed):
    campaign = mixed(sampling={"unimax_epochs": 1}, steps=10_000)
    refusal = r"reads 2,720,000 tokens, but unimax_epochs 1 allows only [\d,]+.*raise unimax_epochs"
    with pytest.raises(UserError, match=rf"mixture mix.*{refusal}"):
        campaign.plan()


def test_a_mixture_with_a_one_document_language_logs_each_other_language_s_loss(mixed):
    campaign = mixed(objective=["span_corruption", "prefix_lm"], validation_sequences=12)
    campaign.train("mix")
    (by_language,) = campaign.metrics("mix", "validation_loss_by_language").values()
    assert list(by_language) == list(SIZES)[:3]
    assert all(4 < loss < 8 for loss in by_language.values())
    assert (
        "prefix language modelling (50%"
        in (campaign.results / "models/mix/hf/README.md").read_text()
    )


def test_no_edit_of_another_model_disturbs_a_started_one(campaign):
    def started(*models):
        before = campaign.file_states()
        campaign.run_stages()
        for model in models:
            campaign.start_training(model)
        after = campaign.file_states()
        return {path for path in before if after[path] != before[path]}

    def table(*rows):
        campaign.table(HEADER + "\textend_to_steps", *rows)

    campaign.languages("aaa", "bbb", "ccc").configure(schedule="wsd")
    table("aaa\tyes", "bbb\tno")
    started("aaa")

    campaign.configure(top={"mixtures": {"one": {}, "two": {"vocab_size": 550}}})
    table("aaa\tyes\tone,two", "bbb\tno\tone")
    assert "shard aaa" not in campaign.pending()
    assert not started("one")

    table("aaa\tyes\tone,two", "bbb\tyes\tone", "ccc\tno\ttwo")
    assert {path.parts[:2] for path in started("bbb", "two")} == {("models", "two")}
    assert [list(campaign.plan()[m]["languages"]) for m in ("one", "two")] == [
        ["aaa", "bbb"],
        ["aaa", "ccc"],
    ]

    store = campaign.results / "models/aaa/tokens/aaa/train-0000.bin"
    stored = store.read_bytes()
    table("aaa\tyes\tone,two\t60", "bbb\tyes\tone", "ccc\tno\ttwo")
    assert {path.parts[:3] for path in started()} == {("models", "aaa", "tokens")}
    assert store.read_bytes().startswith(stored)
    assert store.stat().st_size > 2 * len(stored)
