"""What was given on Snakemake's command line, which a Snakefile is not told."""

import sys
from dataclasses import dataclass
from pathlib import Path

from snakemake.cli import get_argument_parser, get_profile_dir

from manyt5.campaign.profiles import find_profile


@dataclass(frozen=True)
class Invocation:
    # Not passed through the profile's `config`, which `--config` and `--configfile` replace.
    profile: Path
    targets: list[str]


def read_invocation() -> Invocation:
    arguments, _ = get_argument_parser().parse_known_args(sys.argv[1:])
    names = [name for name in arguments.profile or [] if name != "none"]
    folders = [found[0] if (found := get_profile_dir(name)) else Path(name) for name in names]
    with_site = [folder for folder in folders if (folder / "site.yaml").is_file()]
    profile = find_profile(str((with_site or folders or ["local"])[-1]))
    return Invocation(profile, list(arguments.targets))
