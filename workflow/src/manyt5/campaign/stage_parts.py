"""What the stages of pre-training and of fine-tuning have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from manyt5.campaign.campaign import Campaign
from manyt5.campaign.paths import Results
from manyt5.campaign.pending import Stage
from manyt5.campaign.pretrained import Pretrained
from manyt5.campaign.records import Identity, Record, fingerprint
from manyt5.campaign.specs import (
    FetchSpec,
    Spec,
)


@dataclass(frozen=True)
class ModelSource:
    """A model in Hugging Face's format, and the stages that must put it there."""

    folder: Path
    stages: list[Stage[Spec]]
    identity: Identity


class Fetches:
    def __init__(self, results: Results) -> None:
        self._results = results
        self.stages: dict[str, Stage[FetchSpec]] = {}

    def source(self, name: str, used_before: Record | None = None) -> ModelSource:
        """A folder counts by its content, so it may move, and go once it has been used."""
        outside, settled = Pretrained(name), used_before.settled if used_before else {}
        is_as_before = settled.get("base_name") == name
        known = settled["base_weights"] if is_as_before else None
        if known or not outside.on_hub:
            return ModelSource(outside.path, [], {"base_weights": outside.checksum() or known})
        spec = FetchSpec(
            results_root=self._results.root,
            identity={"name": name},
            model=outside.label,
            repository=outside.on_hub[0],
            revision=outside.on_hub[1],
        )
        stage = self.stages.setdefault(outside.label, Stage(spec))
        return ModelSource(spec.folder, [stage], {"base": name})


def rank_job_fields(campaign: Campaign) -> dict[str, Any]:
    site = campaign.config.site
    set_up = fingerprint(site.software | {"gpu_partition": site.gpu_partition})
    needs_proof = site.scheduler != "local" and site.prove_first
    return {
        "results_root": campaign.results.root,
        "seed": campaign.config.seed,
        "hardware": campaign.hardware,
        "site_name": campaign.site_name,
        "site_proof": campaign.results.control / "proven" / set_up if needs_proof else None,
        "retries_without_progress": site.retries_without_progress,
        "startup_timeout_seconds": site.startup_timeout_seconds,
        "hang_timeout_seconds": site.hang_timeout_seconds,
    }
