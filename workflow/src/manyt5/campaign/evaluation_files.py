"""Finds each language's evaluation files, whichever code their makers have used for it."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import langcodes
from langcodes.data_dicts import LIKELY_SUBTAGS

from manyt5.campaign.later_settings import EvaluationSettings
from manyt5.campaign.tasks import Task

_UNER = re.compile(r"([a-z]{2,3})_\w+(?=-ud-)|^([a-z]{2,3}(?:_[A-Z][a-z]{3})?)(?=[-_.])")
_SPLIT = re.compile(r"(?:^|[-_.])(train|dev|validation|test)(?=[-_.])")
# Where Wikipedia's code means something else to ISO 639, or nothing.
_WIKIPEDIA_CODES = {
    **{"als": "gsw", "no": "nb", "bh": "bho", "nrm": "nrf"},
    **{"zh-yue": "yue", "zh-min-nan": "nan", "zh-classical": "lzh"},
}
_SERBO_CROATIAN = ("bos_Latn", "hrv_Latn", "srp_Latn")
_TREEBANK_CODES = {
    **{"zh_gsd": "zh_Hant", "zh_pud": "zh_Hant", "zh_gsdsimp": "zh_Hans"},
    **{"sr_set": "sr_Latn", "nno_norne": "nn", "nob_norne": "nb"},
}


@cache
def _language(code: str) -> str:
    """`cmn_Hans` and `zh` give the same, and so do `ekk`, `est` and `et`."""
    bare = code.partition("_")[0]
    return langcodes.standardize_tag(bare, macro=True) if re.fullmatch("[a-z]{2,3}", bare) else code


def _script(code: str) -> str | None:
    """The one that it states, or else its language's usual one, if that is known."""
    likely = LIKELY_SUBTAGS.get(_language(code))
    usual = langcodes.Language.get(likely).script if likely else None
    return code.partition("_")[2] or ("Hang" if usual == "Kore" else usual)


class EvaluationFiles:
    def __init__(self, settings: EvaluationSettings) -> None:
        # Folders that are named, and not there. They stop only a run that needs them.
        self.problems: list[str] = []
        self._pairs = {
            path.parent.name: path
            for path in self._files("multiblimp", settings.multiblimp, "data.tsv")
        }
        # By format, code and split.
        self._entities: dict[str, dict[str, dict[str, list[Path]]]] = {".iob2": {}, ".parquet": {}}
        for path in self._files("ner", settings.ner, "*.iob2", "*.parquet"):
            code = _WIKIPEDIA_CODES.get(path.parent.name, path.parent.name)
            if path.suffix == ".iob2" and (named := _UNER.match(path.name)):
                code = _TREEBANK_CODES.get(named[0], named[1] or named[2])
            if split := _SPLIT.search(path.name):
                splits = self._entities[path.suffix].setdefault(code, {})
                splits.setdefault(split[1].replace("dev", "validation"), []).append(path)

    def minimal_pairs(self, language: str) -> Path | None:
        return next((self._pairs[code] for code in self._matches(language, self._pairs)), None)

    def entities(self, language: str) -> Task | str:
        """Universal NER's files if they are complete, else WikiANN's; or why there are none."""
        why = "no files"
        for by_code in self._entities.values():
            codes = self._matches(language, by_code)
            train, validation, test = (
                [path for code in codes for path in by_code[code].get(split, [])]
                for split in ("train", "validation", "test")
            )
            if train and test:
                return Task(train=train, validation=validation, test=test)
            if codes:
                why = f"no {'test' if train else 'train'} split"
        return why

    def _matches(self, language: str, by_code: Mapping[str, object]) -> list[str]:
        if language in by_code:
            return [language]
        same = [code for code in by_code if _language(code) == _language(language)]
        if not same and language in _SERBO_CROATIAN and "hbs" in by_code:
            return ["hbs"]
        own_script = language.partition("_")[2]
        return [code for code in same if not own_script or _script(code) in (own_script, None)]

    def _files(self, key: str, folder: str | None, *patterns: str) -> list[Path]:
        if folder is None:
            return []
        root = Path(folder).expanduser()
        found = sorted(path for pattern in patterns for path in root.rglob(pattern))
        found = [p for p in found if not any(n.startswith(".") for n in p.relative_to(root).parts)]
        if not found:
            self.problems.append(
                f"evaluation.{key} is {folder}, which holds no {' or '.join(patterns)}; put the "
                "files there, or remove the key"
            )
        return found
