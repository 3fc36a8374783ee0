"""One entry under `finetunes` may stand for many: one for each base, and each of its languages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from manyt5.campaign.assets import has_own_rules
from manyt5.campaign.finetunes import LANGUAGE, SPLITS, Finetune, read_finetune
from manyt5.files.errors import UserError
from manyt5.settings.evaluation import short_name
from manyt5.sources.pretrained import Pretrained

if TYPE_CHECKING:
    from manyt5.campaign.campaign import Campaign

_EVERY_MODEL = "all"
_MOST_FINETUNES = 5_000
# The name also goes into the names of logs and jobs, and a file's name may have 255 bytes.
_MOST_NAME_CHARACTERS = 200


def finetunes_of(campaign: Campaign, entry: str, place: str) -> dict[str, Finetune]:
    """Gives the fine-tunes that an entry stands for, by name."""
    own, finetunes, without_files = campaign.config.finetunes[entry], dict[str, Finetune](), []
    wanted = list(_names_bases_and_languages(campaign, entry, own))
    if len(wanted) > _MOST_FINETUNES:
        raise UserError(
            f"it stands for {len(wanted):,} fine-tunes, and the limit is {_MOST_FINETUNES:,}; "
            "list fewer bases"
        )
    for name, base, language in wanted:
        if (earlier := _started_name(campaign, entry, name, base, language)) not in finetunes:
            name = earlier or name
        if name in finetunes or name in campaign.finetunes:
            raise UserError(
                f"two fine-tunes would be named {name}; list each base once, and give those that "
                "end alike their own names under `baselines`"
            )
        if len(name) > _MOST_NAME_CHARACTERS:
            raise UserError(
                f"{name} has over {_MOST_NAME_CHARACTERS} characters; shorten its parts"
            )
        built_in = campaign.built_in_defaults(name, is_finetune=True)
        read = read_finetune(place, campaign.hardware, built_in, {**own, "base": base}, language)
        finetunes[name] = replace(read, entry=entry)
        is_new = language and name not in campaign.started
        if is_new and any(task.missing_files for task in read.tasks.values()):
            without_files.append(name)
    # If no language has its files, the path is wrong, and the check before a run says so.
    if 0 < len(without_files) < len(finetunes) and not has_own_rules():
        left_out = [finetunes.pop(name) for name in without_files]
        path = next(path for task in left_out[0].tasks.values() for path in task.missing_files)
        languages = ", ".join(dict.fromkeys(each.language for each in left_out))
        campaign.warnings.append(f"{place}: there is no {path}, so it leaves out {languages}")
    return finetunes


def _started_name(
    campaign: Campaign, entry: str, name: str, base: str, language: str
) -> str | None:
    """Gives the name under which a fine-tune began, when its base had more or fewer languages."""
    if not language or name in campaign.started:
        return None
    short = f"{entry}--{base_label(campaign, base)}"
    for earlier in (
        each for each in (f"{short}--{language}", short, entry) if each in campaign.started
    ):
        identity, own = campaign.started[earlier].identity, campaign.config.finetunes[entry]
        read = read_finetune("", campaign.hardware, {}, {**own, "base": base}, language)
        saved = {key: task["train"] for key, task in identity.get("tasks", {}).items()}
        now = {
            key: [[path.name, path.is_file() and path.stat().st_size] for path in task.train]
            for key, task in read.tasks.items()
        }
        if saved == now and getattr(campaign.started[earlier].state, "base_name", None) == base:
            return earlier
    return None


def base_label(campaign: Campaign, base: str) -> str:
    """Gives the name by which a base goes in its fine-tunes' names and in the scoreboard."""
    return base if base in campaign.scored_models else short_name(base)


def _names_bases_and_languages(
    campaign: Campaign, entry: str, own: Mapping[str, Any]
) -> Iterator[tuple[str, str, str]]:
    given = own.get("base") or ""
    is_taken = _EVERY_MODEL in campaign.scored_models or Pretrained(_EVERY_MODEL).path.exists()
    if given in (_EVERY_MODEL, [_EVERY_MODEL]) and not is_taken:
        given = [*campaign.models, *campaign.config.baselines]
    bases = [given] if isinstance(given, str) else given
    tasks = [own, *own.get("tasks", {}).values()]
    is_by_language = any(LANGUAGE in p for t in tasks for s in SPLITS for p in t.get(s, []))
    languages = {base: _own_languages(campaign, base) for base in bases}
    # A base from elsewhere has no languages of its own, and takes those that it is compared in.
    others = sorted({code for codes in languages.values() for code in codes})
    others = others or campaign.used_languages or list(campaign.languages)
    if is_by_language and not others:
        raise UserError(f"{LANGUAGE} stands for no language, as the table has no rows; add them")
    for base in bases:
        name = f"{entry}--{base_label(campaign, base)}"
        if is_by_language and len(languages[base]) != 1:
            yield from ((f"{name}--{code}", base, code) for code in languages[base] or others)
        else:
            language = languages[base][0] if is_by_language else ""
            yield entry if isinstance(given, str) else name, base, language


def _own_languages(campaign: Campaign, base: str) -> list[str]:
    if base in campaign.models:
        return list(campaign.models[base].languages)
    if earlier := campaign.finetunes.get(base):
        return [earlier.language] if earlier.language else _own_languages(campaign, earlier.base)
    baseline = campaign.config.baselines.get(base)
    return list(baseline.languages) if baseline else []
