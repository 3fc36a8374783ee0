"""Reads back what the W&B client has stored in its offline mode."""

import json
import struct
from dataclasses import dataclass, field

OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
_BLOCK, _FULL, _LAST = 32768, 1, 4


def environment(folder):
    """The client's own files go to this folder, and not to the user's home."""
    return OFFLINE | {f"WANDB_{kind}_DIR": str(folder) for kind in ("CONFIG", "CACHE", "DATA")}


@dataclass
class StoredRun:
    record: object = None
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)

    @property
    def steps(self):
        return [step for step, _ in self.history]


def records(path):
    """The file is a LevelDB log after a header of seven bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, parts = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if (left := _BLOCK - position % _BLOCK) < 7:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        parts += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (_FULL, _LAST):
            yield Record.FromString(parts)
            parts = b""


def _values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def stored_runs(results, name):
    """A model's runs, oldest first, each joined from its parts."""
    runs = {}
    for path in sorted(results.glob("wandb/*/*.wandb"), key=lambda path: path.stat().st_mtime_ns):
        run = runs.setdefault(path.stem, StoredRun())
        for record in records(path):
            if record.HasField("run"):
                run.record = record.run
            elif record.HasField("history"):
                run.history.append((record.history.step.num, _values(record.history.item)))
            run.summary |= _values(record.summary.update)
            run.config |= _values(record.config.update)
    return [run for run in runs.values() if run.record.display_name == name]
