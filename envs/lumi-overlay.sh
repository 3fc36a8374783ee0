#!/usr/bin/env bash
# Packs envs/lumi-overlay.txt into one file that jobs mount into LUMI's image:
#   envs/lumi-overlay.sh [IMAGE]
# IMAGE defaults to the `container` of profiles/lumi/site.yaml. Run it again for each new image.
set -eo pipefail
envs=$(realpath "$(dirname "$0")")
image=${1:-$(sed -n 's/^container: //p' "$envs/../profiles/lumi/site.yaml")}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$envs/lumi-overlay.txt" "$work"

# pip sees the image's packages from this venv, and so adds only what is missing.
singularity run --bind "$work" "$image" bash -ec '
    python -m venv --system-site-packages "$1/venv"
    "$1/venv/bin/python" -m pip install --no-cache-dir -r "$1/lumi-overlay.txt"
' bash "$work"
mksquashfs "$work"/venv/lib/python3*/site-packages "$envs/lumi-overlay.sqsh" \
    -noappend -processors 1 -no-xattrs
