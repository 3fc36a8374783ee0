"""The adopt stage gives a model the training of a relative, where its own would be the same."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from manyt5.forecast.resources import Needs
from manyt5.results.records import Manifest, Record
from manyt5.results.trainings import TrainingRecord, started_training
from manyt5.stages.spec import CpuSpec
from manyt5.stages.stage import Stage

if TYPE_CHECKING:
    from manyt5.stages.graph import Graph


class AdoptSpec(CpuSpec):
    folder_pattern = "models/{model}/adopted"
    work = "manyt5.export.adoption:adopt"

    rule: Literal["adopt"] = "adopt"
    model: str
    giver: str

    def is_met_by(self, manifest: Manifest) -> bool:
        return started_training(self.results, self.model) is not None

    def would_disturb(self, earlier: Record, model: str, training: TrainingRecord) -> bool:
        return False


class AdoptStage(Stage[AdoptSpec, Manifest]):
    """Give a model the checkpoints of a variant that was trained with the same settings."""

    spec_type = AdoptSpec
    made_from_weights = ("adopted",)

    def __init__(self, graph: Graph, model: str) -> None:
        giver = graph.families.giver(model)
        assert giver
        spec = AdoptSpec(
            results_root=graph.campaign.results.root,
            identity={"training": graph.identities.training(model)},
            model=model,
            giver=giver.name,
        )
        super().__init__(graph, spec, [] if giver.is_finished else [graph.training_of(giver.name)])

    def needs(self) -> Needs:
        """The checkpoints are hard links as a rule, but the time allows for copying them."""
        weight_bytes = 4 * self.graph.training_of(self.spec.model).forecast.parameters
        return Needs(1, 1, 30 + 15 * weight_bytes / 2e8, files=20)
