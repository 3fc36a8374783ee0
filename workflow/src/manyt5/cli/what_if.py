"""A what-if is a change to the settings that `--set KEY=VALUE` makes, and no file holds."""

from collections.abc import Sequence
from typing import Any

from manyt5.files.errors import UserError
from manyt5.files.validation import checked
from manyt5.files.yaml_files import Source
from manyt5.settings.config import TOP_LEVEL_KEYS
from manyt5.settings.training import Defaults


def parse_what_ifs(assignments: Sequence[str]) -> tuple[Source, dict[str, Any]]:
    """Gives the changes to the config, such as `site.gpu_partition`, and those to every model."""
    config: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, has_value, value = assignment.partition("=")
        *sections, name = key.strip().split(".")
        if not has_value or not name:
            raise UserError(f"--set {assignment}: write it as KEY=VALUE, such as nodes=8")
        target = config if sections or name in TOP_LEVEL_KEYS else settings
        for section in sections:
            target = target.setdefault(section, {})
            if not isinstance(target, dict):
                raise UserError(f"--set {assignment}: {section} was already given a value")
        target[name] = value.strip()
    return Source("--set", config), checked(Defaults, settings, lambda _: "--set")
