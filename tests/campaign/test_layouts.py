import pytest

from manyt5.files.errors import UserError


@pytest.fixture
def on_lumi(campaign):
    campaign.profile, campaign.config["site"] = "lumi", {}
    recipe = {"input_length": 1024, "vocab_size": 250_112, "sequences_per_step": 256}
    return campaign.table("language", "nno").configure(**recipe)


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"tensor_parallel": 2, "zero_stage": 2}, "tensor_parallel does not go with zero_stage 2"),
        ({"tensor_parallel": 2, "zero_stage": 3}, "tensor_parallel does not go with zero_stage 3"),
        ({"tensor_parallel": 3}, "must divide the 8 devices"),
        ({"tensor_parallel": 4}, "must divide the model's 2 heads"),
        ({"optimiser": "muon", "zero_stage": 3}, "parts of matrices"),
        ({"optimiser": "muon", "tensor_parallel": 2}, "parts of matrices"),
        ({"optimiser": "Adafactor"}, "flat slices"),
        ({"compile": True, "zero_stage": 3}, "compile does not go with"),
        ({"zero_stage": 0}, "zero_stage"),
        ({"extend_to_steps": 12}, "cosine schedule cannot be extended"),
        ({"extend_to_steps": 6, "schedule": "wsd"}, "must be above 6"),
    ],
)
def test_what_would_go_wrong_is_refused_by_the_plan(on_lumi, settings, refusal):
    with pytest.raises(UserError, match=refusal):
        on_lumi.configure(**settings).plan()


@pytest.mark.parametrize(
    ("model", "nodes", "expected"),
    [("xl", 32, (1, False, True)), ("xxl", 32, (2, False, True)), ("xxl", 1, (3, False, False))],
)
def test_auto_takes_the_cheapest_layout_that_fits(on_lumi, model, nodes, expected):
    plan = on_lumi.configure(model=model, nodes=nodes).plan()["nno"]
    assert (plan["zero_stage"], plan["offload"], plan["compile"]) == expected
    assert plan["memory_gib_per_device"] <= 0.7 * 64
