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
# Running jobs have the old file mounted, so it is replaced and never written over.
mksquashfs "$work"/venv/lib/python3*/site-packages "$envs/new.sqsh" -noappend -processors 1 -no-xattrs
[[ ! -e $envs/lumi-overlay.sqsh ]] || mv "$envs/lumi-overlay.sqsh" "$envs/old-$(date +%s).sqsh"
mv "$envs/new.sqsh" "$envs/lumi-overlay.sqsh"
