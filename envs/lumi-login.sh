#!/usr/bin/env bash
# Installs the login node's part of manyt5 on LUMI, with no torch:
#   envs/lumi-login.sh VENV [PACKAGE]
# PACKAGE is what pip installs: this checkout by default, or a wheel or git URL.
# Compute nodes start jobs with this Python too, so VENV must lie under /project or /scratch.
set -eo pipefail
venv=${1:?usage: envs/lumi-login.sh VENV [PACKAGE]}
package=${2:-$(realpath "$(dirname "$0")/..")}

module load "${CRAY_PYTHON:-cray-python/3.11.7}"
if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Snakemake needs Python 3.11. Set CRAY_PYTHON to a newer one of: module avail cray-python" >&2
    exit 1
fi
python3 -m venv "$venv"
# The module's own packages must not count as installed. No .pyc files: LUMI limits file counts.
env -u PYTHONPATH "$venv/bin/python" -m pip install --no-compile "$package"
echo "Now run: source $(printf %q "$venv")/bin/activate"
