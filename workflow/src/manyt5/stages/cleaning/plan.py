"""This module gathers the stages' leftovers, and keeps those that no stage could know are used."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import translate
from glob import escape
from pathlib import Path

from manyt5.files.removal import first_closed_folder, first_link, links_under
from manyt5.files.sharing import permission_advice
from manyt5.stages.cleaning.leftover import Leftover
from manyt5.stages.cleaning.usage import Usage
from manyt5.stages.graph import Graph
from manyt5.stages.registry import STAGES

_WILDCARD = re.compile(r"\{(?:[^{}]|\{[^{}]*\})*\}")


def find_leftovers(usage: Usage, rule_inputs: Iterable[str] = ()) -> list[Leftover]:
    """`rule_inputs` are the inputs of the user's rules, and may have wildcards."""
    claims, root = _Claims(usage.graph, rule_inputs), usage.results.root
    offered = (each for kind in STAGES for each in kind.leftovers(usage))
    return [
        replace(each, kept_because=each.kept_because or _obstacle(each, root) or claims.on(each))
        for each in offered
        if each.files
    ]


def _obstacle(leftover: Leftover, root: Path) -> str | None:
    if link := first_link(leftover.files, root):
        return f"{link} is a symbolic link, and none is followed"
    if folder := first_closed_folder(leftover.files):
        return permission_advice(PermissionError(0, "", str(folder)))
    return None


class _Claims:
    """These are the paths that the settings, the user's rules or a symbolic link lead to."""

    def __init__(self, graph: Graph, rule_inputs: Iterable[str]) -> None:
        results = graph.campaign.results
        self._root, self._real_root = results.root, results.root.resolve()
        self._paths = {_real(name): f"the settings name {name}" for name in _named_paths(graph)}
        for link in (
            link for name in ("models", "text") for link in links_under(self._root / name)
        ):
            self._paths[_real(str(link))] = f"the symbolic link {link} leads there"
        self._patterns: dict[re.Pattern[str], str] = {}
        for name in rule_inputs:
            why = f"one of your rules has the input {name}"
            if len(parts := _WILDCARD.split(str(_real(name)))) == 1:
                self._paths[_real(name)] = why
            else:
                self._patterns[re.compile(translate("*".join(map(escape, parts))))] = why

    def on(self, leftover: Leftover) -> str | None:
        # To ask for any file of an unfinished stage is to have the stage run again.
        files = [*leftover.files, *(leftover.undoes.glob("*") if leftover.undoes else ())]
        relative = (path.relative_to(self._root) for path in files)
        ways = {part for path in relative for part in [path, *path.parents] if part.name}
        for path in (self._real_root / part for part in sorted(ways)):
            matching = (why for each, why in self._patterns.items() if each.match(str(path)))
            if why := self._paths.get(path) or next(matching, None):
                return why
        return None


def _real(name: str) -> Path:
    return Path(os.path.realpath(Path(name).expanduser()))


def _named_paths(graph: Graph) -> Iterator[str]:
    campaign = graph.campaign
    for model in campaign.models.values():
        yield from filter(None, [model.settings.init_from, model.settings.tokenizer])
    yield from (each.base for each in campaign.finetunes.values())
    yield from (each.base for each in campaign.config.baselines.values())
    yield from (name for stage in graph.stages for name in stage.input_files)
