"""These settings say where a campaign's metrics and notices go."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from manyt5.files.values import UNSET_WORDS, Maybe, Strict


def _as_words(value: Any) -> Any:
    if value is None or (isinstance(value, str) and value.strip().lower() in UNSET_WORDS):
        return []
    if isinstance(value, str):
        raise ValueError(
            "no shell reads this command, so write it as a list of its words, such as "
            "[python3, notify.py]"
        )
    return value


def _project_name(name: str) -> str:
    if len(name) > 128 or re.search(r"[/\\#?%:]", name):
        raise ValueError(
            "W&B allows a project's name at most 128 characters, and none of / \\ # ? % : among "
            "them; choose another name, and give a team as `entity`"
        )
    return name


AsWords = BeforeValidator(_as_words)


class WandbSettings(Strict):
    project: Annotated[str, Field(min_length=1), AfterValidator(_project_name)]
    # W&B takes the user's default team if this is None.
    entity: Maybe[str] = None
