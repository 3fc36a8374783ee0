"""Against the figures of Google's t5 and t5x repositories."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyt5.recipe import RecipeError
from manyt5.recipe.batching import accumulation_steps, device_share
from manyt5.recipe.flops import training_flops
from manyt5.recipe.schedule import rate_share
from manyt5.recipe.shapes import NAMED_SHAPES
from manyt5.recipe.spans import span_lengths


@pytest.mark.parametrize(
    ("inputs", "raw", "targets"),
    [(128, 141, 29), (256, 284, 58), (512, 568, 114), (1024, 1137, 229), (2048, 2274, 456)],
)
def test_span_lengths(inputs, raw, targets):
    lengths = span_lengths(inputs, 0.15, 3.0)
    assert (lengths.input_length, lengths.raw_length, lengths.target_length) == (
        inputs,
        raw,
        targets,
    )


def test_long_inputs_get_more_sentinels():
    assert span_lengths(512, 0.15, 3.0).sentinels == 100
    assert span_lengths(2048, 0.15, 3.0).sentinels == 114


@given(st.integers(8, 3000), st.floats(0.01, 0.5), st.floats(1.5, 64))
def test_inputs_always_fill_their_row(inputs, density, span):
    assert span_lengths(inputs, density, span).input_length == inputs


@pytest.mark.parametrize(
    ("size", "t5", "mt5"),
    [
        ("small", 76_961_152, 300_176_768),
        ("base", 247_577_856, 582_401_280),
        ("large", 783_150_080, 1_229_581_312),
        ("xl", 2_849_757_184, 3_742_619_648),
        ("xxl", 11_135_332_352, 12_921_057_280),
    ],
)
def test_parameter_counts(size, t5, mt5):
    assert NAMED_SHAPES[size].parameters(32_128) == t5
    assert NAMED_SHAPES[size].parameters(250_112) == mt5


@pytest.mark.parametrize(("vocab_size", "gigaflops"), [(32_128, 426), (250_112, 540)])
def test_cost_of_a_base_example(vocab_size, gigaflops):
    flops = training_flops(NAMED_SHAPES["base"], vocab_size, 512, 114)
    assert flops / 1e9 == pytest.approx(gigaflops, abs=1)


def test_a_batch_that_does_not_divide_lists_what_would():
    with pytest.raises(RecipeError, match=r"4080 or 4160 sequences.*nodes: 2, 4, 8 or 16"):
        device_share(4096, nodes=10, devices_per_node=8)
    with pytest.raises(RecipeError, match="use 4, 8, 16 or 32, or auto"):
        accumulation_steps(32, sequences_per_device=45)


def test_the_rate_climbs_and_then_falls():
    shares = [rate_share(step, warmup_steps=10, steps=110) for step in range(1, 111)]
    assert shares[:10] == pytest.approx([n / 10 for n in range(1, 11)])
    assert shares[9:] == sorted(shares[9:], reverse=True)
    assert (shares[59], shares[-1]) == pytest.approx((0.505, 0.01))
