"""Variants and sweeps as the config states them."""

import pytest

from manyt5.files.errors import UserError


def with_variants(campaign, **variants):
    campaign.table(
        "language\tmonolingual\tmixtures\tsteps", "nno_Latn\t\tmix\t9", "fao_Latn\tno\tmix"
    )
    return campaign.configure(top={"mixtures": {"mix": {}}, "variants": variants})


def test_a_variant_is_its_parent_with_some_settings_changed(campaign):
    sweep = {"learning_rate": [0.02, "8e-2"], "seed": [1, 2]}
    models = (
        with_variants(
            campaign,
            muon={"of": ["NNO-latn", "fao_Latn", "mix"], "optimiser": "muon"},
            rates={"of": "nno_Latn", "epochs": 2, "sweep": sweep},
        )
        .load()
        .models
    )

    rates = [f"nno_Latn--rates--learning_rate-{r}--seed-{s}" for r in (0.02, 0.08) for s in (1, 2)]
    assert list(models) == [
        "nno_Latn",
        "nno_Latn--muon",
        *rates,
        "fao_Latn--muon",
        "mix",
        "mix--muon",
    ]
    assert (models["nno_Latn--muon"].settings.steps, models["fao_Latn--muon"].settings.steps) == (
        9,
        6,
    )
    last = models[rates[-1]].settings
    assert (last.learning_rate, last.seed, last.epochs, last.steps) == (0.08, 2, 2, None)
    assert models["mix--muon"].languages == ("fao_Latn", "nno_Latn")


@pytest.mark.parametrize(
    ("key", "value", "word"),
    [
        ("train_tokens", "2B", "2000000000"),
        ("adam_epsilon", 1e-8, "1e-08"),
        ("dropout", "Auto", "auto"),
        ("warmup_steps", "auto", "auto"),
        ("max_epochs", None, "none"),
        ("skip_spikes", "yes", "yes"),
        ("model", "small", "small"),
        ("objective", "prefix_lm", "prefix_lm"),
        ("sampling", {"alpha": 0.5}, "alpha-0.5"),
    ],
)
def test_a_name_follows_from_its_value(campaign, key, value, word):
    loaded = with_variants(campaign, v={"of": "fao_Latn", "sweep": {key: [value]}}).load()
    assert f"fao_Latn--v--{key}-{word}" in loaded.models


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ({"optimiser": "muon"}, "variant v.*no `of`"),
        ({"of": "nob_Latn"}, "variant v.*'nob_Latn', which is no row.*did you mean 'nno_Latn'"),
        ({"of": "nno_Latn--w"}, "a variant cannot have variants"),
        ({"of": "mix", "optimizr": "muon"}, "config.yaml line.*did you mean 'optimiser'"),
        ({"of": "mix", "sample_characters": 5}, "reads its parent's text"),
        ({"of": "mix", "sweep": {"quality_bins": [8]}}, "reads its parent's text"),
        ({"of": "mix", "sweep": {"rate": [1]}}, "config.yaml line.*unknown key 'rate'"),
        ({"of": "mix", "sweep": {"dropout": [0.1, 7]}}, "config.yaml line.*dropout"),
        ({"of": "mix", "sweep": {"seed": []}}, "seed has no values"),
        ({"of": "mix", "sweep": {"dropout": [0.1, "10%"]}}, "dropout 0.1 twice"),
        ({"of": "mix", "seed": 1, "sweep": {"seed": [2]}}, "both set and swept"),
        ({"of": "mix", "sweep": {"steps": [1], "epochs": [1]}}, "alternatives"),
        (
            {"of": "mix", "sweep": {"sequences_per_device": [2, 3]}},
            "mix--v--sequences_per_device-3",
        ),
        (
            {"of": "mix", "sweep": {key: [*range(1, 101)] for key in ("seed", "steps", "nodes")}},
            "1,000,000 combinations",
        ),
    ],
)
def test_a_bad_variant_is_refused_by_name(campaign, variant, message):
    with pytest.raises(UserError, match=message):
        with_variants(campaign, v=variant).load()


def test_too_many_models_are_refused_with_their_count(campaign):
    codes = [f"l{number}" for number in range(30)]
    variants = {"v": {"of": codes, "sweep": {"seed": [*range(200)]}}}
    with pytest.raises(UserError, match="it makes 6,000 models"):
        campaign.table("language", *codes).configure(top={"variants": variants}).load()


@pytest.mark.parametrize(
    "other",
    [
        {"variants": {"v": {"of": "mix"}, "V": {"of": "mix"}}},
        {"mixtures": {"mix": {}, "mix--v": {}}},
        {"baselines": {"mix--v": "google/mt5-base"}},
    ],
)
def test_a_clash_of_names_is_refused(campaign, other):
    with pytest.raises(UserError, match=r"(?i)two models are named 'mix--v'"):
        with_variants(campaign, v={"of": "mix"}).configure(top=other).load()


def test_a_cycle_of_bases_is_named(campaign):
    campaign.table("language\tinit_from", "aa\tbb", "bb\tcc", "cc\tbb")
    with pytest.raises(
        UserError, match=r"line 3.*bb needs cc, which needs bb; set `init_from: none`"
    ):
        campaign.load()
    with pytest.raises(UserError, match="aa needs aa; set `tokenizer: none`"):
        campaign.table("language\ttokenizer", "aa\taa").load()
