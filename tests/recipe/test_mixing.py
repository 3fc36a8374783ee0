from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyt5.recipe.mixing import Interleaving, temperature_shares


def test_temperature():
    assert temperature_shares({"a": 100, "b": 900}, 0.5) == pytest.approx({"a": 0.25, "b": 0.75})


@given(st.lists(st.floats(1e-6, 1), min_size=1, max_size=40))
def test_each_language_stays_within_two_examples_of_its_share(weights):
    shares = {f"l{number}": weight / sum(weights) for number, weight in enumerate(weights)}
    interleaving, counts = Interleaving(shares), Counter()
    for example in range(400):
        language, number = interleaving.locate(example)
        assert number == counts[language]
        counts[language] += 1
        assert all(abs(counts[code] - share * (example + 1)) < 2 for code, share in shares.items())
