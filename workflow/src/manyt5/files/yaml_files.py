"""This module reads YAML with the line of every key, and with no guessing of types.

Values stay text until the setting that they belong to parses them, so `no` can be a language and
`1e9` a number.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from manyt5.files.errors import Problems, UserError
from manyt5.files.text_files import read_text
from manyt5.files.validation import KeyPath

_MAX_DEPTH = 20


@dataclass(frozen=True)
class Source:
    """A source holds the settings from one file, or from the command line."""

    name: str
    content: Mapping[str, Any]
    lines: Mapping[KeyPath, int] = field(default_factory=dict)

    def place(self, path: KeyPath) -> str:
        while path and path not in self.lines:
            path = path[:-1]
        return f"{self.name} line {self.lines[path]}" if path else self.name


def read_yaml(path: Path, problems: Problems) -> Source:
    lines: dict[KeyPath, int] = {}

    def build(node: yaml.Node, keys: KeyPath) -> Any:
        if len(keys) > _MAX_DEPTH:
            raise UserError(f"{path} line {node.start_mark.line + 1}: an alias refers to itself")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [build(item, (*keys, str(index))) for index, item in enumerate(node.value)]
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, line = str(key_node.value), key_node.start_mark.line + 1
            if key in own:
                problems.add(
                    f"{path} line {line}: the key {key!r} is also on line {lines[*keys, key]}; "
                    "keep one of them"
                )
            lines[*keys, key] = line
            value = build(value_node, (*keys, key))
            bases = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(base, dict) for base in bases):
                inherited = {name: base[name] for base in bases[::-1] for name in base}
            else:
                own[key] = value
        return inherited | own

    try:
        root = yaml.compose(read_text(path), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(
            f"{path}{line}: not valid YAML: {error.problem}; indent with spaces, and put quotes "
            "around values that hold special characters"
        ) from None
    except yaml.YAMLError as error:
        raise UserError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    content = (build(root, ()) if root else None) or {}
    if not isinstance(content, dict):
        raise UserError(f"{path}: expected lines of the form `key: value`")
    return Source(str(path), content, lines)
