"""Times the login node's commands on the shipped campaign."""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from statistics import median

from measuring import measure

from manyt5.campaign.assets import create_campaign

COMMANDS = {
    "manyt5 plan": ["manyt5.cli", "plan"],
    "manyt5 status": ["manyt5.cli", "status"],
    "manyt5 report": ["manyt5.cli", "report"],
    "snakemake -n": ["snakemake", "-n"],
    "snakemake --dag": ["snakemake", "--dag", "dot"],
}

with tempfile.TemporaryDirectory() as folder, chdir(folder):
    create_campaign(Path())
    for name, command in COMMANDS.items():
        runs = [
            measure([sys.executable, "-m", *command, "--profile=profiles/lumi"]) for _ in range(3)
        ]
        wall, cpu = median(r.wall_seconds for r in runs), median(r.cpu_seconds for r in runs)
        print(f"| `{name}` | {wall:.1f} | {cpu:.1f} |")
