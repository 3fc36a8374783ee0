"""The assets are the files that come with manyt5: the rules, and a campaign to start from."""

import shutil
from pathlib import Path

import manyt5
from manyt5.files.errors import UserError
from manyt5.files.sharing import make_shared_folder, share_contents

PACKAGE = Path(manyt5.__file__).parent
_CAMPAIGN_PARTS = ("Snakefile", "languages.tsv", "config", "profiles", "envs")


def assets_root() -> Path:
    """Gives the folder that holds the assets.

    A wheel carries the files inside the package; an editable install finds the checkout's.
    """
    packaged = PACKAGE / "assets"
    return packaged if packaged.is_dir() else PACKAGE.parents[2]


def workflow_file() -> str:
    return str(assets_root() / "workflow" / "Snakefile")


def create_campaign(folder: Path) -> None:
    if existing := [part for part in _CAMPAIGN_PARTS if (folder / part).exists()]:
        raise UserError(
            f"{folder} already holds {', '.join(existing)}; nothing was changed. "
            "Choose a new folder."
        )
    try:
        make_shared_folder(folder)
        for part in _CAMPAIGN_PARTS:
            source = assets_root() / part
            if source.is_dir():
                shutil.copytree(source, folder / part, ignore=shutil.ignore_patterns("*.sqsh"))
            else:
                shutil.copyfile(source, folder / part)
            share_contents(folder / part, like=folder)
    except OSError as error:
        raise UserError(f"cannot make a campaign in {folder}: {error}") from None
