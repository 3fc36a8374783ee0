"""A benchmark rewrites the table and config of its folder, so the folder must be its own."""

from importlib import import_module
from pathlib import Path

import pytest

from manyt5.campaign.assets import create_campaign
from manyt5.files.errors import UserError


@pytest.fixture
def mixture_of(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("small_campaign").mixture_of


def test_an_empty_folder_is_used_and_used_again(mixture_of, tmp_path):
    for language in ("ces_Latn", "nld_Latn"):
        assert list(mixture_of(tmp_path, [tmp_path / language], {}).tokens) == [language]


def test_a_real_campaign_is_refused_and_keeps_its_table(mixture_of, tmp_path):
    create_campaign(tmp_path)
    table = (tmp_path / "languages.tsv").read_bytes()
    with pytest.raises(UserError, match="already holds"):
        mixture_of(tmp_path, [tmp_path / "ces_Latn"], {})
    assert (tmp_path / "languages.tsv").read_bytes() == table
