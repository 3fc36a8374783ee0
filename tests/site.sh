#!/usr/bin/env bash
# Installs what stands for LUMI's software in the tests:
#
#   site.sh DIR
#
#   DIR/runtime   Apptainer, which also answers as `singularity`
#   DIR/python    Python 3.12 with the versions of envs/lumi-image.txt, and torch for CPUs
#   DIR/wheels    what envs/lumi-overlay.sh installs, so that its test needs no network
#   DIR/tests     a venv that adds those packages and pytest to DIR/python
#
# Needs micromamba, since only conda-forge has Apptainer and that torch without CUDA's gigabytes.
set -euo pipefail
envs=$(realpath "$(dirname "$0")/../envs")
site=$(realpath -m "${1:?usage: tests/site.sh DIR}")
if ! command -v micromamba >/dev/null; then
    echo "site.sh: micromamba is missing; see https://mamba.readthedocs.io" >&2
    exit 1
fi
from_conda_forge() { micromamba create --yes --quiet --override-channels -c conda-forge -p "$@"; }

from_conda_forge "$site/runtime" apptainer=1.4.5
torch=$(sed -n 's/^torch==//p' "$envs/lumi-image.txt")
from_conda_forge "$site/python" python=3.12 pip "pytorch=$torch=cpu_generic*"
pip=(-m pip --quiet --disable-pip-version-check)
"$site/python/bin/python" "${pip[@]}" install -r "$envs/lumi-image.txt"
"$site/python/bin/python" "${pip[@]}" wheel --wheel-dir "$site/wheels" -r "$envs/lumi-overlay.txt"

"$site/python/bin/python" -m venv --clear --system-site-packages "$site/tests"
"$site/tests/bin/python" "${pip[@]}" install --use-pep517 --find-links "$site/wheels" -r "$envs/lumi-overlay.txt" \
    pytest pytest-xdist hypothesis psutil langcodes seqeval
touch "$site/installed"
