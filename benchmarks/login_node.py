"""Times the login node's commands on the presets with the fewest and the most models."""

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

for preset in ("hplt", "warm"):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        create_campaign(Path(), preset)
        for name, command in COMMANDS.items():
            line = [sys.executable, "-m", *command, "--profile=profiles/lumi"]
            runs = [measure(line) for _ in range(3)]
            wall, cpu = median(r.wall_seconds for r in runs), median(r.cpu_seconds for r in runs)
            print(f"| `{preset}` | `{name}` | {wall:.1f} | {cpu:.1f} |")
