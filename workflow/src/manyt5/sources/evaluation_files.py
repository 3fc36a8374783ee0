"""This module finds a task's files for a language, whichever code their makers used for it."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

import langcodes
from langcodes.data_dicts import LIKELY_SUBTAGS

_SERBO_CROATIAN = ("bos_Latn", "hrv_Latn", "srp_Latn")


class EvaluationFolder:
    """This is the folder that the user has named for one task, or None if they named none."""

    def __init__(self, key: str, folder: str | None, patterns: Sequence[str]) -> None:
        self._key, self._folder, self._patterns = key, folder, patterns
        self.files: list[Path] = []
        if folder is not None:
            root = Path(folder).expanduser()
            for path in sorted(path for pattern in patterns for path in root.rglob(pattern)):
                if not any(name.startswith(".") for name in path.relative_to(root).parts):
                    self.files.append(path)

    @property
    def problem(self) -> str | None:
        """Says so if the folder is named but has no files, which stops only a run that needs it."""
        if self._folder is None or self.files:
            return None
        return (
            f"evaluation.{self._key} is {self._folder}, which holds no "
            f"{' or '.join(self._patterns)}; put the files there, or remove the key"
        )

    @staticmethod
    def codes_for(language: str, codes: Collection[str]) -> list[str]:
        """Gives those of a data set's own codes that stand for a language of the table."""
        if language in codes:
            return [language]
        same = [code for code in codes if _language(code) == _language(language)]
        if not same and language in _SERBO_CROATIAN and "hbs" in codes:
            return ["hbs"]
        own_script = language.partition("_")[2]
        return [code for code in same if not own_script or _script(code) in (own_script, None)]


@cache
def _language(code: str) -> str:
    """Gives a standard tag, the same for `cmn_Hans` and `zh`, or for `ekk`, `est` and `et`."""
    bare = code.partition("_")[0]
    return langcodes.standardize_tag(bare, macro=True) if re.fullmatch("[a-z]{2,3}", bare) else code


def _script(code: str) -> str | None:
    """Gives the script that a code states, or else its language's usual one, if that is known."""
    likely = LIKELY_SUBTAGS.get(_language(code))
    usual = langcodes.Language.get(likely).script if likely else None
    return code.partition("_")[2] or ("Hang" if usual == "Kore" else usual)
