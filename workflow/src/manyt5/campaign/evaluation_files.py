"""Finds each language's evaluation files, whichever code their makers have used for it."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

import langcodes

from manyt5.campaign.errors import UserError
from manyt5.campaign.later_settings import EvaluationSettings
from manyt5.campaign.tasks import Task

_UNER = re.compile(r"([a-z]{2,3})_\w+(?=-ud-)|^([a-z]{2,3}(?:_[A-Z][a-z]{3})?)(?=[-_.])")
_SPLIT = re.compile(r"(?:^|[-_.])(train|dev|validation|test)(?=[-_.])")
# Where Wikipedia's code means something else to ISO 639, or nothing.
_WIKIPEDIA_CODES = {
    **{"als": "gsw", "no": "nb", "bh": "bho", "nrm": "nrf"},
    **{"zh-yue": "yue", "zh-min-nan": "nan", "zh-classical": "lzh"},
}
_TREEBANK_CODES = {
    **{"zh_gsd": "zh_Hant", "zh_pud": "zh_Hant", "zh_gsdsimp": "zh_Hans"},
    **{"sr_set": "sr_Latn", "nno_norne": "nn", "nob_norne": "nb"},
}


@cache
def _language(code: str) -> str:
    """`cmn_Hans` and `zh` give the same, and so do `ekk`, `est` and `et`."""
    bare = code.partition("_")[0]
    return langcodes.standardize_tag(bare, macro=True) if re.fullmatch("[a-z]{2,3}", bare) else code


class EvaluationFiles:
    def __init__(self, settings: EvaluationSettings, table_codes: Collection[str]) -> None:
        self._table_codes = table_codes
        self._pairs = {
            path.parent.name: path for path in _files("multiblimp", settings.multiblimp, "data.tsv")
        }
        # By format, code and split.
        self._entities: dict[str, dict[str, dict[str, list[Path]]]] = {".iob2": {}, ".parquet": {}}
        for path in _files("ner", settings.ner, "*.iob2", "*.parquet"):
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
        return [code for code in same if self._has_script_of(language, code)]

    def _has_script_of(self, language: str, code: str) -> bool:
        own, stated = language.partition("_")[2], code.partition("_")[2]
        if stated:
            return own in (stated, "")
        if sum(_language(row) == _language(language) for row in self._table_codes) == 1:
            return True
        return own in (langcodes.Language.get(_language(code)).maximize().script, "")


def _files(key: str, folder: str | None, *patterns: str) -> list[Path]:
    if folder is None:
        return []
    root = Path(folder).expanduser()
    found = sorted(path for pattern in patterns for path in root.rglob(pattern))
    found = [p for p in found if not any(n.startswith(".") for n in p.relative_to(root).parts)]
    if not found:
        raise UserError(
            f"evaluation.{key} is {folder}, which holds no {' or '.join(patterns)}; put the files "
            "there, or remove the key"
        )
    return found
