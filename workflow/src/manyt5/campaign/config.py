"""Reads `config/config.yaml`, the command line's overrides and the profile's `site.yaml`."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from manyt5.campaign.errors import Problems
from manyt5.campaign.names import safe_name
from manyt5.campaign.settings import Defaults, ModelSettings, overlay
from manyt5.campaign.site import Site
from manyt5.campaign.validation import checked
from manyt5.campaign.values import Maybe, Real, Strict, Whole
from manyt5.campaign.yaml_files import Source, read_yaml

CONFIG_FILE = Path("config/config.yaml")
_EmptyIfNull = BeforeValidator(lambda value: {} if value is None else value)
_MixtureName = Annotated[str, AfterValidator(safe_name)]


def _without_patterns(path: str) -> str:
    if pattern := re.search(r"[{}\n]|%[jtAa]", os.path.realpath(path)):
        raise ValueError(
            f"Snakemake or submitit would read the {pattern[0]!r} in {os.path.realpath(path)} as "
            "a pattern; choose a folder without it"
        )
    return path


class _ConfigFile(Strict):
    corpus: Maybe[str] = None
    results: Annotated[str, Field(min_length=1), AfterValidator(_without_patterns)] = "results"
    seed: Annotated[Whole, Field(lt=2**32)] = 1
    budget_gpu_hours: Maybe[Real] = None
    defaults: Annotated[Defaults, _EmptyIfNull] = Defaults()
    mixtures: Annotated[
        dict[_MixtureName, Annotated[ModelSettings, _EmptyIfNull]], _EmptyIfNull
    ] = Field(default={})
    site: Annotated[Site, _EmptyIfNull] = Site()


TOP_LEVEL_KEYS = frozenset(_ConfigFile.model_fields)


@dataclass(frozen=True)
class Config:
    """`defaults` and `mixtures` hold only the settings that the user gave."""

    corpus: str | None
    results: Path
    seed: int
    budget_gpu_hours: float | None
    defaults: Mapping[str, Any]
    mixtures: Mapping[str, Mapping[str, Any]]
    site: Site


def read_config(profile: Path | None, overrides: Sequence[Path | Source]) -> Config:
    problems = Problems()

    def read(kind: type[BaseModel], origin: Path | Source) -> dict[str, Any]:
        with problems.collecting():
            source = read_yaml(origin, problems) if isinstance(origin, Path) else origin
            return checked(kind, source.content, source.place)
        return {}

    given: dict[str, Any] = {"site": read(Site, profile / "site.yaml") if profile else {}}
    for origin in [CONFIG_FILE, *overrides]:
        layer = read(_ConfigFile, origin)
        mixtures = dict(given.get("mixtures", {}))
        for name, settings in layer.get("mixtures", {}).items():
            mixtures[name] = overlay(mixtures.get(name, {}), settings)
        given = (
            given
            | layer
            | {
                "defaults": overlay(given.get("defaults", {}), layer.get("defaults", {})),
                "mixtures": mixtures,
                "site": _merged(given["site"], layer.get("site", {})),
            }
        )
    problems.raise_if_any()

    given["site"]["account"] = given["site"].get("account") or os.environ.get("SBATCH_ACCOUNT")
    top = _ConfigFile.model_validate(given | {"defaults": {}, "mixtures": {}})
    return Config(
        corpus=top.corpus,
        results=Path(os.path.normpath(Path(top.results).expanduser())),
        seed=top.seed,
        budget_gpu_hours=top.budget_gpu_hours,
        defaults=given["defaults"],
        mixtures=given["mixtures"],
        site=top.site,
    )


def _merged(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key, so adding a variable keeps the others. `{}` empties one."""
    merged = dict(lower)
    for key, value in upper.items():
        is_partial = isinstance(value, dict) and value and key in lower
        merged[key] = _merged(lower[key], value) if is_partial else value
    return merged
