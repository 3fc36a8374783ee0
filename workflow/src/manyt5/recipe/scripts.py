"""Rough figures for web text in each script, for use until a tokenizer has measured them."""

from typing import NamedTuple


class Script(NamedTuple):
    bytes_per_character: float
    characters_per_token: float


_SCRIPTS = {
    "Latn": Script(1.1, 4.5),
    **dict.fromkeys(["Cyrl", "Grek", "Arab", "Hebr", "Armn"], Script(1.8, 4.5)),
    **dict.fromkeys(["Hans", "Hant", "Jpan", "Hang"], Script(2.6, 1.8)),
}
_OTHER_SCRIPTS = Script(2.6, 4.0)


def script_of(language: str) -> Script:
    return _SCRIPTS.get(language.partition("_")[2] or "Latn", _OTHER_SCRIPTS)
