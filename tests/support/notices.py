"""A `notify` command that keeps its events in the campaign's folder."""

import json

RECORD_EVENTS = ["sh", "-c", "cat >> events.jsonl"]


def events(folder, *kinds):
    """Those of these kinds, or all but `quota`, which depends on the machine's disk."""
    path = folder / "events.jsonl"
    found = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [e for e in found if (e["event"] in kinds if kinds else e["event"] != "quota")]
