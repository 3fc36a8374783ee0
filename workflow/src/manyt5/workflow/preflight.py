"""Everything that can be found wrong before a job is submitted."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from manyt5.campaign.config import CONFIG_FILE
from manyt5.campaign.site import Site
from manyt5.campaign.specs import ShardSpec, Spec
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.resources import limit_problems
from manyt5.reporting.units import bytes_text
from manyt5.workflow.space import free_space


def problems_before_running(specs: Sequence[Spec], forecast: Forecast) -> list[str]:
    return [
        *corpus_problems(specs),
        *account_problems(forecast.site),
        *slurm_problems(forecast.site),
        *container_problems(forecast.site),
        *limit_problems(specs, forecast),
        *space_problems(specs, forecast),
    ]


def corpus_problems(specs: Sequence[Spec]) -> Iterator[str]:
    shards = [spec for spec in specs if isinstance(spec, ShardSpec)]
    if unset := [spec.language for spec in shards if not spec.corpus.location]:
        yield (
            f"no corpus is named for {', '.join(unset)}; set `corpus` in {CONFIG_FILE}, or in "
            "the language's row"
        )
    absent: dict[str, list[str]] = {}
    for spec in (spec for spec in shards if spec.corpus.location):
        corpus = spec.corpus
        used = {file.name for file in corpus.files_for("train", "validation")}
        if not corpus.files:
            parent, name = os.path.split(corpus.location)
            place = parent if name == spec.language else corpus.location
            absent.setdefault(place, []).append(spec.language)
        elif not corpus.files_for("train"):
            found = ", ".join(f"{file.name} ({file.role})" for file in corpus.files[:5])
            yield (
                f"the corpus of {spec.language} at {corpus.location} has no file to train on, "
                f"only {found}; docs/data.md lists the formats and names that are read"
            )
        elif lost := sorted(spec.identity["corpus"].keys() - used):
            yield (
                f"the corpus of {spec.language} at {corpus.location} has lost {len(lost)} files "
                f"that a training began with, such as {lost[0]}; restore them"
            )
    for place, languages in absent.items():
        yield (
            f"there is no corpus for {', '.join(languages)} at {place}; put it there, change "
            "`corpus`, or remove the rows"
        )


def account_problems(site: Site) -> Iterator[str]:
    if site.scheduler == "slurm" and site.account_required and not site.account:
        yield (
            "no Slurm account is set; export SBATCH_ACCOUNT, or set `account` under `site` in "
            f"{CONFIG_FILE}"
        )


def slurm_problems(site: Site) -> Iterator[str]:
    if site.scheduler == "slurm" and not all(map(shutil.which, ["sbatch", "squeue", "srun"])):
        yield "Slurm's commands are not on the PATH; run on a login node, or use profiles/local"


def container_problems(site: Site) -> Iterator[str]:
    if site.container and "://" not in site.container and not Path(site.container).exists():
        yield (
            f"the container {site.container} does not exist; set `container` under `site` to "
            "another image, or to null for none"
        )


def space_problems(specs: Sequence[Spec], forecast: Forecast) -> Iterator[str]:
    if not forecast.site.check_space:
        return
    root = forecast.campaign.results.root
    needed_bytes = needed_files = 0.0
    for spec in specs:
        demand = forecast.demand(spec)
        written = [path.stat().st_size for path in spec.folder.rglob("*.*") if path.is_file()]
        needed_bytes += max(0, demand.disk_bytes - sum(written))
        needed_files += max(0, demand.files - len(written))
    free = free_space(root)
    if needed_bytes > free.bytes or needed_files > free.files:
        yield (
            f"the pending jobs will write about {bytes_text(needed_bytes)} in {needed_files:,.0f} "
            f"files, but {root.resolve()} has room for {bytes_text(free.bytes)} and "
            f"{free.files:,.0f} files; set `results` in {CONFIG_FILE} to a larger file system, "
            "or `check_space: no` under `site` to run anyway"
        )
