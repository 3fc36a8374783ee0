"""All that we need of Snakemake beyond what its manual promises to a Snakefile.

No other module touches Snakemake's own objects, and pyproject.toml caps its version because this
one does. To raise the cap, check this module and run the tests.
"""

import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.cli import get_argument_parser, get_profile_dir
from snakemake.logging import logger

from manyt5.campaign.profiles import find_profile

__all__ = ["SnakemakeRun", "logger"]


class SnakemakeRun:
    """What the user has asked of this Snakemake process, and the DAG that it builds."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        # A Snakefile is not told its profile or its targets, so the command line is parsed again.
        self._arguments, _ = get_argument_parser().parse_known_args(sys.argv[1:])
        self.targets: list[str] = list(self._arguments.targets)
        self.config_files = list(map(Path, workflow.config_settings.configfiles))
        self.config_values: dict[str, Any] = workflow.config_settings.config

    @cached_property
    def profile(self) -> Path:
        """It cannot come through the profile's `config`, which `--configfile` would replace."""
        names = [name for name in self._arguments.profile or [] if name != "none"]
        folders = [found[0] if (found := get_profile_dir(name)) else Path(name) for name in names]
        with_site = [folder for folder in folders if (folder / "site.yaml").is_file()]
        return find_profile(str((with_site or folders or ["local"])[-1]))

    @property
    def is_local(self) -> bool:
        return bool(self._workflow.local_exec)

    @property
    def only_touches(self) -> bool:
        return bool(self._workflow.touch)

    def force(self, output: Path) -> None:
        """Has the job that makes this file run, even though the file exists."""
        self._workflow.dag.forcefiles.add(str(output))

    def scheduled_jobs(self) -> list[tuple[str, Any]]:
        """Gives the rule and the wildcards of each job that is going to run."""
        return [(job.name, job.wildcards) for job in self._workflow.dag.needrun_jobs()]
