"""What a fine-tune will read. Until it has tokenized its examples, their lengths are assumed."""

from collections.abc import Mapping
from typing import Any

from manyt5.campaign.campaign import Campaign
from manyt5.campaign.checkpoint_folders import CheckpointFolders
from manyt5.campaign.entity_files import count_sentences
from manyt5.campaign.errors import UserError
from manyt5.campaign.finetunes import finetune_run, stock_workload
from manyt5.campaign.layouts import kept_layout, node_count, resolve_layout
from manyt5.campaign.pretrained import Pretrained
from manyt5.campaign.records import Record
from manyt5.campaign.runs import Run
from manyt5.campaign.specs import FinetuneSpec
from manyt5.recipe.hf_config import config_files
from manyt5.recipe.layout import Layout
from manyt5.recipe.shapes import NAMED_SHAPES
from manyt5.reporting.figures import Basis
from manyt5.reporting.run_forecast import FinetuneForecast
from manyt5.reporting.speed import Speeds

_BYTES_PER_TOKEN = 4
_ASSUMED_EXAMPLES = 10_000
_TOKENS_OF_A_SENTENCE_AND_ITS_ENTITIES = (40, 12)


def forecast_finetune(campaign: Campaign, spec: FinetuneSpec, speeds: Speeds) -> FinetuneForecast:
    settings, hardware, warnings = spec.settings, spec.hardware, list[str]()
    record = Record.read(spec.folder) if spec.language else campaign.started.get(spec.model)
    record = record if record and record.identity == spec.identity else None
    settled = record.settled if record else _assumed(campaign, spec, warnings)
    run, examples = Run.model_validate(settled["run"]), settled["examples"]["train"]
    mean, longest = (
        stock_workload(settings, hardware, settled["base_config"], *settled[lengths])
        for lengths in ("mean_lengths", "longest")
    )
    if record and record.manifest:
        # It may have stopped early.
        run = run.model_copy(update={"steps": record.manifest["steps"]})
        layout, steps_saved = Layout(**settled["layout"]), run.steps
    else:
        kept = kept_layout(settings, hardware, settled)
        layout = kept or resolve_layout(settings, hardware, longest)
        steps_saved = max(CheckpointFolders(spec.folder).steps(), default=0) if record else 0
    read = run.sequences_per_step * mean.input_length
    if settings.tokens_per_step and read < settings.tokens_per_step / 2:
        warnings.append(
            f"a step of {spec.label} has {run.sequences_per_step} sequences and only about "
            f"{read:,} input tokens, since tokens_per_step counts each sequence at its longest; "
            "lower input_length and target_length, or give sequences_per_step"
        )
    basis: Basis = "measured" if record else "assumed"
    return FinetuneForecast(
        name=spec.label,
        settings=settings,
        run=run,
        layout=layout,
        nodes=node_count(settings, hardware),
        work=longest,
        input_tokens=run.steps * run.sequences_per_step * mean.input_length,
        speed=speeds.of(settings, mean, layout.devices),
        steps_saved=steps_saved,
        steps_basis="assumed"
        if settled.get("are_examples_assumed") and not settings.steps
        else "given",
        tokens_basis=basis,
        parameters_basis="assumed",
        layout_basis=basis,
        examples=examples,
        warnings=warnings,
    )


def _assumed(campaign: Campaign, spec: FinetuneSpec, warnings: list[str]) -> dict[str, Any]:
    """In the form that the job's record will have."""
    limits = (spec.settings.input_length, spec.settings.target_length)
    if spec.language:
        examples = {spec.language: sum(map(count_sentences, spec.tasks[spec.language].train))}
        mean: list[float] = list(map(min, _TOKENS_OF_A_SENTENCE_AND_ITS_ENTITIES, limits))
        examples[spec.language] = max(1, examples[spec.language])
    elif missing := [path for task in spec.tasks.values() for path in task.missing_files]:
        examples, mean = dict.fromkeys(spec.tasks, _ASSUMED_EXAMPLES), [n / 2 for n in limits]
        warnings.append(
            f"there is no {missing[0]}; the plan takes each task to have "
            f"{_ASSUMED_EXAMPLES:,} examples"
        )
    else:
        examples, mean = _count_pairs(spec, limits)
    config = base_config(campaign, spec.base_name, warnings)
    rows = config.get("vocab_size", 0)
    run = finetune_run(spec.settings, spec.hardware, rows, spec.tasks, examples)
    return {
        "run": run.model_dump(),
        "examples": {"train": examples},
        "are_examples_assumed": any(task.missing_files for task in spec.tasks.values()),
        "base_config": config,
        "mean_lengths": mean,
        "longest": limits,
    }


def _count_pairs(spec: FinetuneSpec, limits: tuple[int, int]) -> tuple[dict[str, int], list[float]]:
    """Also reads the validation files, so that a bad record is found before a job waits."""
    examples, tokens = dict.fromkeys(spec.tasks, 0), [0.0, 0.0]
    for name, task in spec.tasks.items():
        for pair in task.pairs(task.train):
            examples[name] += 1
            for side, text in enumerate(pair):
                tokens[side] += min(limits[side], 1 + len(text.encode()) / _BYTES_PER_TOKEN)
        list(task.pairs(task.validation))
    return examples, [count / sum(examples.values()) for count in tokens]


def base_config(campaign: Campaign, base: str, warnings: list[str]) -> Mapping[str, Any]:
    shape, vocab_size = NAMED_SHAPES["base"], 32_128
    if base in campaign.finetunes:
        return base_config(campaign, campaign.finetunes[base].base, warnings)
    if base in campaign.models:
        shape, vocab_size = (
            getattr(campaign.models[base].settings, k) for k in ("model", "vocab_size")
        )
    else:
        baseline = campaign.config.baselines.get(base)
        source = Pretrained(baseline.base if baseline else base)
        try:
            return source.config()
        except UserError as error:
            warnings.append(f"{error}. The plan takes it to be as large as T5 base")
    config: dict[str, Any] = config_files(shape, vocab_size)["config.json"]
    return config
