"""Everything that can be found wrong before a job is submitted."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from manyt5.campaign.checkpoint_folders import CheckpointFolders
from manyt5.campaign.config import CONFIG_FILE
from manyt5.campaign.errors import Problems, UserError
from manyt5.campaign.files import read_json
from manyt5.campaign.paths import PROGRESS
from manyt5.campaign.pretrained import Pretrained
from manyt5.campaign.records import Record
from manyt5.campaign.site import Site
from manyt5.campaign.specs import ShardSpec, Spec, TrainingSpec
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.plan import pending_cost
from manyt5.reporting.plan_warnings import budget_problem
from manyt5.reporting.resources import limit_problems
from manyt5.reporting.units import bytes_text
from manyt5.workflow.shell import overlay_of
from manyt5.workflow.software import software_problems
from manyt5.workflow.space import file_sizes, free_space


def problems_before_running(specs: Sequence[Spec], forecast: Forecast) -> list[str]:
    return [
        *lost_work_problems(specs, forecast),
        *corpus_problems(specs),
        *later_input_problems(specs, forecast),
        *site_problems(forecast.site),
        *limit_problems(specs, forecast),
        *space_problems(specs, forecast),
        *filter(None, [budget_problem(pending_cost(specs, forecast).billed_gpu_hours, forecast)]),
    ]


def site_problems(site: Site) -> list[str]:
    checks = (account_problems, slurm_problems, container_problems, missing_module_problems)
    return [problem for check in checks for problem in check(site)]


def lost_work_problems(specs: Sequence[Spec], forecast: Forecast) -> Iterator[str]:
    """Work that was paid for is never done again unasked."""
    for spec in (spec for spec in specs if isinstance(spec, TrainingSpec) and spec.rule != "ner"):
        started = forecast.campaign.started.get(spec.model)
        way_on = f"restore what is missing, or run `manyt5 retrain {spec.model}` to train it anew"
        saved = read_json(spec.folder / PROGRESS)
        if started and started.manifest and not Record.read(spec.folder):
            export = spec.results.export(spec.model)
            yield (
                f"{spec.model} was trained, but {spec.folder} is gone, and only it could remake "
                f"what was asked for or has changed in {export}; {way_on}"
            )
        elif saved and not CheckpointFolders(spec.folder).steps():
            yield f"{spec.folder} has lost every checkpoint up to step {saved['step']}; {way_on}"


def later_input_problems(specs: Sequence[Spec], forecast: Forecast) -> Iterator[str]:
    """The plan does without these files, but the jobs cannot."""
    campaign, problems = forecast.campaign, Problems()
    if any(spec.rule == "evaluate" for spec in specs):
        yield from forecast.graph.later.missing_files
    pending = {spec.wildcards.get("model") for spec in specs}
    for name, finetune in campaign.finetunes.items():
        if any((spec.rule, spec.label) == ("finetune", name) for spec in specs):
            missing = [path for task in finetune.tasks.values() for path in task.missing_files]
            for path in missing if name not in campaign.started else []:
                problems.add(f"there is no task file at {path}; mend the path", finetune.place)
            if finetune.base not in forecast.graph.later.evaluations:
                with problems.collecting(finetune.place):
                    Pretrained(finetune.base).config()
    for name in (name for name in campaign.config.baselines if name in pending):
        with problems.collecting(f"{CONFIG_FILE} (baseline {name})"):
            config = Pretrained(campaign.config.baselines[name].base).config()
            if not config.get("is_encoder_decoder") or "ByT5" in str(config.get("tokenizer_class")):
                raise UserError("only an encoder-decoder with T5's sentinels can be scored")
    yield from problems.as_error().problems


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


def missing_module_problems(site: Site) -> list[str]:
    """Asks the container itself, but only if the overlay that the site names is not built."""
    is_unbuilt = site.container and site.overlay and not overlay_of(site)
    return software_problems(site) if is_unbuilt and not any(container_problems(site)) else []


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
        written = list(file_sizes(spec.folder))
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
