"""Typed records, and the JSON that they are on disk."""

import json

import pytest

from manyt5.files.errors import UserError
from manyt5.results.records import Record
from manyt5.results.trainings import read_training
from manyt5.stages.registry import read_spec
from support.stored import FINISHED, unpack


def test_each_stored_record_is_written_back_as_it_was_read(campaign, monkeypatch):
    monkeypatch.chdir(unpack(campaign).folder)
    specs = list(map(read_spec, campaign.results.glob(".manyt5/jobs/*/*/spec-*.json")))
    specs = [spec for spec in specs if (spec.folder / "record.json").exists()]
    assert len({spec.rule for spec in specs}) == 9
    for spec in specs:
        path = spec.folder / "record.json"
        stored = json.loads(path.read_text())
        # A later release's keys survive too.
        for part in filter(None, (stored["settled"], stored["manifest"])):
            part["later"] = [1]
        path.write_text(json.dumps(stored))
        read = read_training if "layout" in stored["settled"] else Record.read
        record = read(spec.folder)
        record.manifest = record.manifest_as(spec.manifest_type, spec.folder)
        record.write(spec.folder)
        written = json.loads(path.read_text())
        assert json.dumps(written, sort_keys=True) == json.dumps(stored, sort_keys=True)


def test_a_record_that_lacks_a_key_is_named(campaign):
    path = unpack(campaign).results / "models" / FINISHED / "train/record.json"
    content = json.loads(path.read_text())
    del content["settled"]["run"]
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match=r"train/record\.json is damaged \(settled\.run: .*restore"):
        read_training(path.parent)
