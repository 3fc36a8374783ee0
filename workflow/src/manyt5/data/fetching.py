"""The fetch stage: a model from the Hugging Face Hub, for jobs that may have no network."""

import huggingface_hub

from manyt5.campaign.paths import MANIFEST, RECORD
from manyt5.campaign.pretrained import WEIGHT_FILES, hub_error
from manyt5.campaign.records import Outcome
from manyt5.campaign.specs import FetchSpec

_SMALL_FILES = ["*.json", "*.model", "*.txt", "*.jinja"]


def fetch(spec: FetchSpec) -> Outcome:
    for weights in WEIGHT_FILES:
        try:
            huggingface_hub.snapshot_download(
                spec.repository,
                revision=spec.revision,
                local_dir=spec.folder,
                allow_patterns=[*_SMALL_FILES, weights],
                ignore_patterns=["*/*", MANIFEST, RECORD],
            )
        except Exception as error:  # Its errors differ between versions and HTTP clients.
            raise hub_error(spec.repository, "files", error) from None
        if any(spec.folder.glob(weights)):
            patterns = [*_SMALL_FILES, weights]
            files = {path for pattern in patterns for path in spec.folder.glob(pattern)}
            outputs = sorted(files - {spec.folder / RECORD})
            return Outcome(summary=f"{len(outputs)} files", facts={}, outputs=outputs)
    raise hub_error(spec.repository, "weights", FileNotFoundError("it has none for PyTorch"))
