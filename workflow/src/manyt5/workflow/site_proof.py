"""Makes the proof that a site works lapse when the cluster is updated.

A proof is a file that the first training writes once it has saved a checkpoint. Its name follows
from the site's settings. What the settings do not show is noted in a file beside it.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from manyt5.campaign.files import read_json, write_json
from manyt5.campaign.site import Site
from snakemake_executor_plugin_submitit import slurm

# A controller may outlive an update, but listing every node is too dear to do for each job.
_REVIEW_EVERY_SECONDS = 600
_reviewed_at: dict[Path, float] = {}


def review_proof(proof: Path | None, site: Site) -> None:
    """Deletes the proof unless Slurm, the nodes' system and the image are as they were noted."""
    now = time.monotonic()
    if proof is None or (
        proof in _reviewed_at and now - _reviewed_at[proof] < _REVIEW_EVERY_SECONDS
    ):
        return
    note = proof.with_suffix(".json")
    noted = read_json(note) or {}
    found = _versions(site)
    if not noted or any(noted.get(name) != value for name, value in found.items()):
        proof.unlink(missing_ok=True)
        write_json(note, noted | found)
    _reviewed_at[proof] = now


def _versions(site: Site) -> dict[str, object]:
    """What cannot be found out just now is left out, and so does not count as a change."""
    questions: dict[str, Callable[[], object]] = {
        "slurm": slurm.version,
        "system": partial(slurm.node_system, site.gpu_partition),
        # A new image may take an old one's name.
        "image_bytes": lambda: site.container and Path(site.container).stat().st_size,
    }
    found = {}
    for name, ask in questions.items():
        try:
            found[name] = ask()
        except (slurm.NoAnswerError, OSError):
            continue
    return {name: value for name, value in found.items() if value}
