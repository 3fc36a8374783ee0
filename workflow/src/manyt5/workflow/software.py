"""This module checks that the Python in which jobs run has the packages that they need."""

import subprocess
from collections.abc import Iterable

from manyt5.settings.site import Site
from manyt5.workflow.shell import OVERLAY_MOUNT, overlay_of, python_line

_WORKER_MODULES = [
    *("torch", "deepspeed", "transformers", "safetensors", "tensorboard", "google.protobuf"),
    *("numpy", "orjson", "pyarrow", "pydantic", "sentencepiece", "yaml", "zstandard"),
    *("sacrebleu", "rouge_score"),
]
# Looks for the modules and imports none of them, which would take minutes on a busy file system.
_FIND_MODULES = """\
import importlib.util, site, sys
site.addsitedir(sys.argv[1])
for name in sys.argv[2:]:
    if not (importlib.util.find_spec(name.split(".")[0]) and importlib.util.find_spec(name)):
        print("missing", name)
"""
_TIMEOUT_SECONDS = 60


def software_problems(site: Site, also: Iterable[str] = ()) -> list[str]:
    line = python_line(site, ["-c", _FIND_MODULES, OVERLAY_MOUNT, *_WORKER_MODULES, *also])
    try:
        run = subprocess.run(
            ["bash", "-c", line],
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return [f"the jobs' Python did not answer within {_TIMEOUT_SECONDS} s"]
    if run.returncode:
        return [f"the jobs' Python does not start: {' '.join(run.stderr.split())[-300:]}"]
    missing = [line.split()[1] for line in run.stdout.splitlines() if line.startswith("missing ")]
    advice = "install manyt5's `train` extra (see envs/)"
    if site.container:
        advice = f"{'rebuild' if overlay_of(site) else 'build'} the overlay (see envs/)"
    return [f"the jobs' Python lacks {', '.join(missing)}; {advice}"] if missing else []
