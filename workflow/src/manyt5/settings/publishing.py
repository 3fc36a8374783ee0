"""These settings say where `manyt5 publish` sends the models, and on what terms."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from manyt5.files.values import Listed, Maybe, Strict, Switch

MODEL_FIELD = "{model}"
_PART = r"\w(?:[\w.-]{0,94}\w)?"
_HUB_ID = re.compile(rf"(?!.*(?:--|\.\.|\.git$)){_PART}/{_PART}", re.ASCII)


def _repository_pattern(pattern: str) -> str:
    owner = pattern.partition("/")[0]
    if MODEL_FIELD in owner or not _HUB_ID.fullmatch(pattern.replace(MODEL_FIELD, "m" * 9)):
        raise ValueError(
            f'{pattern!r} cannot name a repository on the Hub; write it like "my-org/t5-{{model}}"'
            ", with an owner, and only letters, digits, '_' and single '-' or '.' between them"
        )
    return pattern


def _license(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.+_-]*", name.lower()):
        raise ValueError(f"{name!r} is no licence id of the Hub; write one such as apache-2.0")
    return name.lower()


def _dataset(name: str) -> str:
    if not _HUB_ID.fullmatch(name):
        raise ValueError(f"{name!r} names no data set on the Hub; write it like HPLT/HPLT3.0")
    return name


class PublishSettings(Strict):
    to: Maybe[Annotated[str, AfterValidator(_repository_pattern)]] = None
    license: Maybe[Annotated[str, AfterValidator(_license)]] = None
    private: Switch = True
    datasets: Listed[Annotated[str, AfterValidator(_dataset)]] = Field(default=[])
