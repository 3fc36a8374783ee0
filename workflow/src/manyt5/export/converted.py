"""A checkpoint on its way to being exported."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from manyt5.files.storage import write_atomically

# From inputs and targets.
Logits = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Converted:
    weights: dict[str, Tensor]
    card: str
    # The trained model's, which the export must give too.
    logits: Logits


def write_documents(folder: Path, documents: Mapping[str, Any]) -> None:
    for name, content in documents.items():
        write_atomically(folder / name, json.dumps(content, ensure_ascii=False, indent=1).encode())
