"""The stored campaign, for tests that need a finished model and do not care how it was made."""

import shutil
import tarfile
from pathlib import Path

import yaml

from compatibility.store_campaign import FINISHED, QUEUED

__all__ = ["FINISHED", "QUEUED", "unpack"]
_ARCHIVE = Path(__file__).parents[1] / "compatibility/format-1/campaign.tar.xz"


def unpack(campaign):
    """`FINISHED` is exported and scored in it, and `QUEUED` has only its tokens."""
    shutil.rmtree(campaign.folder)
    with tarfile.open(_ARCHIVE) as archive:
        archive.extractall(campaign.folder, filter="tar")
    campaign.config = yaml.safe_load((campaign.folder / "config/config.yaml").read_text())
    (campaign.folder / ".manyt5/last-profile").unlink(missing_ok=True)
    return campaign
