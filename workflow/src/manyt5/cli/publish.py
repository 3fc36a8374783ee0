"""`manyt5 publish` sends the exported models to the Hub, or lists what it would send."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from manyt5.files.errors import Problems, UserError
from manyt5.files.progress import say
from manyt5.files.storage import locked, write_atomically
from manyt5.publishing.catalogue import Catalogue, read_catalogue
from manyt5.publishing.hub import Hub
from manyt5.publishing.loss_picture import PICTURE
from manyt5.publishing.outgoing import CARD, size_of
from manyt5.publishing.patience import HubUnusableError, patiently
from manyt5.publishing.release import Release, make_release
from manyt5.publishing.upload import Upload
from manyt5.reporting.units import bytes_text
from manyt5.results.paths import LOCK
from manyt5.settings.config import CONFIG_FILE, Config

_MOST_NAMES = 5


def publish(
    config: Config, models: Sequence[str], is_dry_run: bool, overwrites: bool, cards: Path | None
) -> None:
    if cards and not is_dry_run:
        raise UserError("--cards is for reading the cards before they are sent; add --dry-run")
    catalogue, problems = read_catalogue(config, models), Problems()
    if waiting := catalogue.waiting:
        more = f" and {len(waiting) - _MOST_NAMES} more" if waiting[_MOST_NAMES:] else ""
        say(f"Not exported yet, and left out: {', '.join(waiting[:_MOST_NAMES])}{more}")
    if not config.publish.license:
        _warn(f"{CONFIG_FILE} has no `publish.license`, so only a card that names one will have it")
    if is_dry_run:
        _list_all(catalogue, cards, problems)
    else:
        hub = Hub()
        with locked(catalogue.results.published / LOCK, lambda: say("Waiting for another publish")):
            _send_all(hub, catalogue, overwrites, problems)
    problems.raise_if_any()


def _send_all(hub: Hub, catalogue: Catalogue, overwrites: bool, problems: Problems) -> None:
    for model in catalogue.chosen:
        try:
            release = make_release(catalogue, model, hub.token, hub.license_of)
            for warning in [*release.warnings, *_changes_to_files(release)]:
                _warn(f"{model}: {warning}")
            upload = Upload(hub, catalogue.results, release, overwrites)
            patiently(release.repository, upload.run)
            state = "published" if upload.commits else "up to date"
            say(f"{model} is {state}: {hub.address(release.repository)}")
        except UserError as error:
            problems.add(str(error))
            if isinstance(error, HubUnusableError):
                return


def _changes_to_files(release: Release) -> Iterator[str]:
    for branch in release.branches:
        folder, outgoing = branch.export.folder, branch.outgoing
        for name, why in outgoing.withheld.items():
            yield f"{folder / name} is withheld, since {why}"
        for name in sorted(outgoing.scrubbed - branch.export.manifest.outputs.keys()):
            yield f"{folder / name} is sent without its local paths, accounts and tokens"


def _list_all(catalogue: Catalogue, cards: Path | None, problems: Problems) -> None:
    repositories, sizes, token = 0, list[int](), os.environ.get("HF_TOKEN")
    for model in catalogue.chosen:
        with problems.collecting():
            release = make_release(catalogue, model, token, lambda _: "")
            say("\n".join(_listing(release)))
            for warning in release.warnings:
                _warn(f"{model}: {warning}")
            repositories += 1
            sizes += [size_of(x) for b in release.branches for x in b.outgoing.files.values()]
            if cards:
                _write_cards(release, cards)
    noun = "repository" if repositories == 1 else "repositories"
    say(
        f"Dry run: {repositories:,} {noun} with {len(sizes):,} files of {bytes_text(sum(sizes))} "
        "in all. Nothing was sent."
    )


def _listing(release: Release) -> Iterator[str]:
    visibility = "private" if release.is_private else "PUBLIC"
    yield f"{release.repository} ({visibility}), from {release.model}"
    for branch in release.branches:
        outgoing = branch.outgoing
        yield f"  {branch.export.branch}"
        for name, content in sorted(outgoing.files.items()):
            note = " (without what is local)" if name in outgoing.scrubbed else ""
            yield f"    {bytes_text(size_of(content)):>8}  {name}{note}"
        yield from (f"    withheld  {name}: {why}" for name, why in outgoing.withheld.items())


def _write_cards(release: Release, cards: Path) -> None:
    for branch in release.branches:
        folder = cards / release.repository / branch.export.branch
        for name in branch.outgoing.files.keys() & {CARD, PICTURE}:
            content = branch.outgoing.files[name]
            content = content if isinstance(content, bytes) else content.read_bytes()
            write_atomically(folder / name, content)


def _warn(warning: str) -> None:
    print(f"manyt5: warning: {warning}", file=sys.stderr)
