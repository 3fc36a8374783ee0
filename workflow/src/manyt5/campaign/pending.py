"""A stage, and whether it still has work to do.

Staleness is decided here, from the stages' own records. Snakemake is shown only what is pending,
so that no flag, file time or lost metadata can make it redo finished work.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from manyt5.campaign.paths import MANIFEST
from manyt5.campaign.specs import (
    Spec,
)

_S = TypeVar("_S", bound=Spec, covariant=True)


@dataclass(eq=False)
class Stage(Generic[_S]):
    spec: _S
    upstream: "list[Stage[Spec]]" = field(default_factory=list)

    @cached_property
    def manifest(self) -> dict[str, Any] | None:
        """None until the stage has finished."""
        return self.spec.finished_manifest()

    @property
    def output(self) -> Path:
        return self.spec.folder / MANIFEST

    @cached_property
    def is_pending(self) -> bool:
        """Also true when only the declared output is missing, which costs nothing to mend."""
        return self.manifest is None or not self.output.exists()

    @property
    def pending_upstream(self) -> "list[Stage[Spec]]":
        return [] if self.manifest else [stage for stage in self.upstream if stage.is_pending]


def pending_stages(targets: Iterable[Stage[Spec]]) -> list[Stage[Spec]]:
    """The pending targets and all that they wait for, upstream first."""
    found: dict[Stage[Spec], None] = {}

    def visit(stage: Stage[Spec]) -> None:
        if stage.is_pending and stage not in found:
            for earlier in stage.pending_upstream:
                visit(earlier)
            found[stage] = None

    for target in targets:
        visit(target)
    return list(found)
