"""What each target still waits for."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from manyt5.campaign.errors import UserError, suggestion
from manyt5.campaign.pending import Stage
from manyt5.campaign.specs import Spec
from manyt5.campaign.stages import Graph
from manyt5.campaign.table import TABLE_FILE
from manyt5.reporting.report import report_is_current

# Snakemake would run a rule with no input every time.
_NOTHING = [str(TABLE_FILE)]


def pending_outputs(stages: Iterable[Stage[Spec]]) -> list[str]:
    return [str(stage.output) for stage in stages if stage.is_pending]


class Targets:
    def __init__(self, graph: Graph, asked_for: Sequence[str]) -> None:
        self._graph, self._results = graph, graph.campaign.results
        self.tokens = pending_outputs(graph.needed_token_stores) or _NOTHING
        self.models = pending_outputs(graph.exports) or _NOTHING
        self.all = _NOTHING if report_is_current(graph) else [str(self._results.report)]
        self.paths = {
            target: outputs or _NOTHING
            for target in asked_for
            if target not in ("all", "tokens", "models")
            if (outputs := self._outputs_behind(target)) is not None
        }

    def _outputs_behind(self, target: str) -> list[str] | None:
        """Those of the stage whose folder holds `target`, or of the stages that lie in it."""
        graph, root, path = self._graph, self._results.root.resolve(), Path(target).resolve()
        if path in (root, self._results.report.resolve(), self._results.score_table.resolve()):
            return self.all
        if not path.is_relative_to(root):
            return None
        if path.name == "scores.json":
            path = root / self._results.evaluation(path.parent.name).relative_to(self._results.root)
        folders = {s: root / s.spec.folder.relative_to(self._results.root) for s in graph.stages}
        if holders := [stage for stage, folder in folders.items() if path.is_relative_to(folder)]:
            return pending_outputs(holders)
        if within := [stage for stage, folder in folders.items() if folder.is_relative_to(path)]:
            # A finished model does not need its purged shards and tokens back.
            wanted = {*graph.goals, *graph.needed_token_stores}
            return pending_outputs([stage for stage in within if stage in wanted] or within)
        if path.parent == root:
            return None  # Another rule's output, or nobody's; Snakemake says which.
        known = (str(stage.spec.folder) for stage in graph.stages)
        raise UserError(f"{target} is no result of this campaign; {suggestion(target, known)}")
