#!/usr/bin/env bash
# Packs envs/lumi-overlay.txt into one file that jobs mount into LUMI's image:
#   envs/lumi-overlay.sh [IMAGE]
# IMAGE defaults to the `container` of profiles/lumi/site.yaml. Run it again for each new image.
set -eo pipefail
envs=$(realpath "$(dirname "$0")")
image=${1:-$(sed -n 's/^container: //p' "$envs/../profiles/lumi/site.yaml")}
if [[ ! -e $image ]]; then
    echo "There is no image at $image. Name one: envs/lumi-overlay.sh IMAGE" >&2
    exit 1
fi
image=$(realpath "$image")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$envs/lumi-overlay.txt" "$work"
cd "$work"

# `run` may pass its arguments through a shell once more, so it is given only plain words.
in_image() { singularity run --bind "$work" "$image" "$@"; }
# pip sees the image's packages through its PYTHONPATH, and so adds only what is missing.
in_image python -m venv venv
in_image venv/bin/python -m pip install --no-cache-dir -r lumi-overlay.txt
# Running jobs have the old file mounted, so it is replaced and never written over.
mksquashfs venv/lib/python3*/site-packages "$envs/new.sqsh" -noappend -processors 1 -no-xattrs -quiet
[[ ! -e $envs/lumi-overlay.sqsh ]] || mv "$envs/lumi-overlay.sqsh" "$envs/old-$(date +%s).sqsh"
mv "$envs/new.sqsh" "$envs/lumi-overlay.sqsh"
echo "Made $envs/lumi-overlay.sqsh"
