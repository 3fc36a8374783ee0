"""The stages behind a result path that is asked for as a target."""

from pathlib import Path

from manyt5.campaign.errors import UserError, suggestion
from manyt5.campaign.specs import Spec
from manyt5.campaign.stages import Graph, Stage


def stages_behind(target: str, graph: Graph) -> list[Stage[Spec]] | None:
    """The stage whose folder holds `target`, or those that lie in it. None outside the results."""
    root = graph.campaign.results.root.resolve()
    path = Path(target).resolve()
    if not path.is_relative_to(root):
        return None
    folders = {
        stage: root / stage.spec.folder.relative_to(graph.campaign.results.root)
        for stage in graph.stages
    }
    if holders := [stage for stage, folder in folders.items() if path.is_relative_to(folder)]:
        return holders
    # A finished model does not need its purged shards and tokens back.
    wanted = {*graph.exports, *graph.needed_token_stores}
    within = [stage for stage, folder in folders.items() if folder.is_relative_to(path)]
    if not within:
        if path.parent == root:
            return None  # Another rule's output, or nobody's; Snakemake says which.
        known = (str(stage.spec.folder) for stage in graph.stages)
        raise UserError(f"{target} is no result of this campaign; {suggestion(target, known)}")
    return [stage for stage in within if stage in wanted] or within
