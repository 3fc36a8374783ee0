"""This module has facts about scripts.

Its numbers are rough estimates for web text, used until a tokenizer measures them.
"""

import re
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


# The ranges are Thai, Lao, Tibetan, Myanmar, Khmer, and Chinese and Japanese with punctuation.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff01-\uff9f\U00020000-\U0003ffff]"
)


def is_unspaced(character: str) -> bool:
    """Tells whether the character's script writes no spaces between words."""
    return bool(_UNSPACED.match(character))
