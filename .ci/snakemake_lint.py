"""`snakemake --lint`, less its demand for an environment in each rule, which the site supplies."""

import re
import subprocess
import sys

ALLOWED = "Specify a conda environment or container for each rule."

run = subprocess.run(
    [sys.executable, "-m", "snakemake", "--lint"],
    stdout=subprocess.PIPE,
    stderr=subprocess.STDOUT,
    text=True,
    check=False,
)
titles = re.findall(r"^ +\* (.*):$", run.stdout, re.MULTILINE)
if set(titles) - {ALLOWED} or (run.returncode and not titles):
    sys.exit(run.stdout)
