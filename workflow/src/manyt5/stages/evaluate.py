"""The evaluate stage scores a model on every evaluation task that has data for its languages."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from manyt5.campaign.hardware import GIB
from manyt5.files.errors import Problems, UserError
from manyt5.forecast.finetuning import base_config
from manyt5.forecast.resources import SECONDS_PER_CORE, Needs, most_cores
from manyt5.recipe.flops import training_flops
from manyt5.results.paths import SCORE_PARTS
from manyt5.results.records import Identity, Manifest, Record
from manyt5.settings.config import CONFIG_FILE
from manyt5.settings.evaluation import EvaluationSettings
from manyt5.sources.architectures import similar_shape
from manyt5.sources.pretrained import Pretrained
from manyt5.stages.evaluation_task import Found, TaskData
from manyt5.stages.spec import CpuSpec
from manyt5.stages.stage import Stage

if TYPE_CHECKING:
    from manyt5.campaign.campaign import Campaign
    from manyt5.stages.graph import Graph

_SCORING_FLOPS_PER_CORE_SECOND = 1e10


class EvaluateSpec(CpuSpec):
    folder_pattern = "models/{model}/evaluation"
    work = "manyt5.evaluation.job:evaluate"

    rule: Literal["evaluate"] = "evaluate"
    model: str
    model_name: str
    model_folder: Path
    settings: EvaluationSettings
    # Both are keyed by task and language. The second says why there is no score.
    data: dict[str, dict[str, TaskData]] = Field(default={})
    no_data: dict[str, dict[str, str]]

    @model_validator(mode="before")
    @classmethod
    def _without_first_release_s_data(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Drops the keys in which the first release named the data.

        A job of that release runs its own code, so these keys are of no use to this one.
        """
        dropped = ("text_fingerprints", "minimal_pairs", "finetunes")
        return {key: value for key, value in fields.items() if key not in dropped}

    def is_met_by(self, manifest: Manifest) -> bool:
        return self.results.scores(self.model).exists()

    def reusable_files(self, earlier: Record) -> list[str]:
        return [SCORE_PARTS]


class EvaluateStage(Stage[EvaluateSpec, Manifest]):
    """Score a model, and put all its scores in scores.json and in its card."""

    spec_type = EvaluateSpec
    is_goal = True
    made_from_weights = ("scores.json", "evaluation")

    def __init__(self, graph: Graph, model: str) -> None:
        campaign, source = graph.campaign, graph.scored_source_of(model)
        baseline = campaign.config.baselines.get(model)
        if baseline:
            languages = baseline.languages or campaign.used_languages or list(campaign.languages)
        else:
            languages = list(graph.training_of(model).languages)
        identity: Identity = {"model": source.identity}
        data, no_data, upstream = {}, {}, list(source.stages)
        for name, task in graph.evaluation_tasks.items():
            answers = {code: task.find(graph, model, code) for code in languages}
            found = {code: each for code, each in answers.items() if isinstance(each, Found)}
            data[name] = {code: each.data for code, each in found.items()}
            no_data[name] = {code: why for code, why in answers.items() if isinstance(why, str)}
            identity |= task.identity(data[name])
            upstream += [stage for each in found.values() for stage in each.upstream]
        identity["no_data"] = no_data
        is_missing = bool(graph.missing_evaluation_files)
        earlier = Record.read_if_whole(campaign.results.evaluation(model)) if is_missing else None
        if earlier and earlier.manifest and earlier.identity["model"] == source.identity:
            # The files may go once they have been scored.
            identity = earlier.identity
        spec = EvaluateSpec(
            results_root=campaign.results.root,
            identity=identity,
            model=model,
            model_name=baseline.base if baseline else model,
            model_folder=source.folder,
            settings=campaign.config.evaluation,
            data=data,
            no_data=no_data,
        )
        super().__init__(graph, spec, upstream)

    @classmethod
    def names(cls, campaign: Campaign) -> Iterable[str]:
        return campaign.scored_models

    def needs(self) -> Needs:
        """Estimates the job's needs from the examples that it scores.

        Scoring has only forward passes, and so a third of training's arithmetic.
        """
        config = base_config(self.campaign, self.spec.model, warnings=[])
        shape, vocab_size = similar_shape(config), config.get("vocab_size", 32_128)
        flops, parts = 0.0, 0
        for name, task in self.graph.evaluation_tasks.items():
            for data in self.spec.data[name].values():
                examples, *lengths = task.forward_passes(data)
                flops += examples * training_flops(shape, vocab_size, *lengths) / 3
                parts += task.saves_scores
        seconds = 30 + flops / _SCORING_FLOPS_PER_CORE_SECOND
        cores = min(most_cores(self.site), math.ceil(seconds / SECONDS_PER_CORE))
        weights = shape.parameters(vocab_size) if flops else 0
        return Needs(cores, 4 + 8 * weights / GIB, seconds, 10**4 * parts, files=parts + 5)

    @classmethod
    def input_problems(cls, stages: Sequence[Self]) -> Iterable[str]:
        """Names missing evaluation files, and baselines that cannot be read or scored.

        The plan does without the data and a baseline's config, but the jobs cannot.
        """
        problems = Problems()
        for stage in stages:
            for problem in stage.graph.missing_evaluation_files:
                problems.add(problem)
            if baseline := stage.campaign.config.baselines.get(stage.spec.model):
                with problems.collecting(f"{CONFIG_FILE} (baseline {stage.spec.model})"):
                    _refuse_other_than_t5(Pretrained(baseline.base).config())
                    Pretrained(baseline.base).check_files()
        return problems.as_error().problems


def _refuse_other_than_t5(config: Mapping[str, Any]) -> None:
    if not config.get("is_encoder_decoder") or "ByT5" in str(config.get("tokenizer_class")):
        raise UserError("only an encoder-decoder with T5's sentinels can be scored")
