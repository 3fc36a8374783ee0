from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyt5.recipe import RecipeError
from manyt5.recipe.mixing import Interleaving, temperature_shares, unimax_shares


def test_temperature():
    assert temperature_shares({"a": 100, "b": 900}, 0.5) == pytest.approx({"a": 0.25, "b": 0.75})


def test_unimax_on_the_worked_case():
    sizes = {"c": 300, "a": 100, "e": 500, "b": 200, "d": 400}
    even = 0.7 / 3
    assert unimax_shares(sizes, 1_000, 1) == pytest.approx(
        {"a": 0.1, "b": 0.2, "c": even, "d": even, "e": even}
    )
    with pytest.raises(RecipeError, match=r"reads 3,001 tokens.*allows only 3,000.*about 1,500"):
        unimax_shares(sizes, 3_001, 2)


@given(st.lists(st.integers(1, 10**13), min_size=1, max_size=40), st.floats(0.001, 1))
def test_unimax_spends_the_budget_and_keeps_the_cap(sizes, fullness):
    budget = 4 * sum(sizes) * fullness
    shares = unimax_shares(dict(enumerate(sizes)), budget, 4)
    assert sum(shares.values()) == pytest.approx(1)
    assert all(shares[n] * budget <= 4.000001 * size for n, size in enumerate(sizes))


@given(st.lists(st.floats(1e-6, 1), min_size=1, max_size=40))
def test_each_language_stays_within_two_examples_of_its_share(weights):
    shares = {f"l{number}": weight / sum(weights) for number, weight in enumerate(weights)}
    interleaving, counts = Interleaving(shares), Counter()
    for example in range(400):
        language, number = interleaving.locate(example)
        assert number == counts[language]
        counts[language] += 1
        assert all(abs(counts[code] - share * (example + 1)) < 2 for code, share in shares.items())
