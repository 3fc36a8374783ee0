"""Every module that has moved still imports under its old name, through the table in this file.

`manyt5/__init__.py` imports this file while a user's scripts can still hide Python's own modules.
So it may import only what every Python process has loaded anyway.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each key is an old module, or a name in one. Its value lists the modules that now hold the old
# module's content, or gives the new name. All are under `manyt5`.
MOVED = {
    "campaign.architectures": "sources.architectures",
    "campaign.checkpoint_folders": "results.checkpoint_folders",
    "campaign.config": "settings.config",
    "campaign.corpus": "sources.corpus",
    "campaign.deepspeed_file": "settings.deepspeed_file campaign.deepspeed_settings",
    "campaign.entity_files": "sources.entity_files",
    "campaign.errors": "files.errors",
    "campaign.evaluation_files": "sources.evaluation_files",
    "campaign.failures": "results.failures",
    "campaign.files": "files.storage",
    "campaign.given_tokenizer": "sources.given_tokenizer",
    "campaign.history": "results.history",
    "campaign.identities": "stages.changes stages.shard stages.identities stages.tuning_stage",
    "campaign.later_settings": "settings.finetuning settings.evaluation",
    "campaign.later_stages": "stages.scoring.evaluate",
    "campaign.model_values": "settings.model_values",
    "campaign.names": "settings.names",
    "campaign.paths": "results.paths",
    "campaign.pending": "stages.stage",
    "campaign.pilots": "results.pilots campaign.layouts",
    "campaign.pretrained": "sources.pretrained",
    "campaign.profiles": "settings.profiles",
    "campaign.progress": "files.progress",
    "campaign.record_files": "files.record_files",
    "campaign.records": "results.records results.trainings",
    "campaign.scores": "results.scores",
    "campaign.settings": "settings.training",
    "campaign.site": "settings.site",
    "campaign.specs": """stages.spec stages.registry stages.training_stage stages.fetch stages.shard
        stages.tokenizer stages.tokenize stages.train stages.finetune stages.pilot
        stages.export stages.scoring.evaluate""",
    "campaign.stage_parts": "stages.fetch stages.stage stages.spec",
    "campaign.stages": "stages.graph",
    "campaign.table": "settings.table",
    "campaign.table_cells": "files.table_cells",
    "campaign.tasks": "sources.tasks",
    "campaign.text_files": "files.text_files",
    "campaign.validation": "files.validation",
    "campaign.values": "files.values",
    "campaign.yaml_files": "files.yaml_files",
    "data.columns": "sharding.columns",
    "data.lines": "sharding.lines",
    "data.readers": "sharding.readers",
    "data.sample_plan": "sharding.sample_plan",
    "data.shard_report": "sharding.report",
    "data.shard_units": "sharding.units",
    "data.sharding": "sharding.job",
    "data.streams": "sharding.streams",
    "data.tally": "sharding.tally",
    "data.validation_split": "sharding.validation_split",
    "finetuning.task_course": "finetuning.finetuning_data",
    "release": "",
    "release.blank_filling": "evaluation.blank_filling",
    "release.card_scores": "evaluation.card_scores",
    "release.converted": "export.converted",
    "release.evaluation": "evaluation.job",
    "release.export": "export.job",
    "release.finetuned": "export.finetuned",
    "release.held_out": "evaluation.tasks.held_out",
    "release.hf_tokenizer": "export.hf_tokenizer",
    "release.markdown": "files.markdown",
    "release.minimal_pairs": "evaluation.tasks.multiblimp",
    "release.model_card": "export.model_card",
    "release.pretrained": "export.pretrained",
    "release.verification": "export.verification",
    "reporting.demands": "forecast.resources",
    "reporting.figures": "forecast.estimates",
    "reporting.finetune_forecast": "forecast.finetuning",
    "reporting.forecast": "stages.graph",
    "reporting.model_forecast": "forecast.pretraining",
    "reporting.resources": "forecast.resources reporting.plan_warnings",
    "reporting.run_forecast": "forecast.run",
    "reporting.speed": "forecast.speed",
    "reporting.text_forecast": "forecast.text",
    "training.checkpoint_files": "training.saves.checkpoint_files",
    "training.checkpoints": "training.saves.checkpoints",
    "training.course": "training.feeding",
    "training.first_weights": "training.weights.first_weights",
    "training.journal": "training.run_log",
    "training.loop": "training.trainer",
    "training.peak_memory": "training.timing.peak_memory",
    "training.pilot": "pilot.job",
    "training.pilot_search": "pilot.search results.pilots",
    "training.session": "training.context training.attempt",
    "training.text_course": "training.pretraining_data",
    "worker.stages": "worker.cpu_job",
    "workflow.invocation": "workflow.snakemake_internals",
    "workflow.preflight": "workflow.checks.preflight",
    "workflow.software": "workflow.checks.software",
    "workflow.space": "workflow.checks.space",
    "campaign.deepspeed_file:settle_with_deepspeed": (
        "campaign.deepspeed_settings:merge_with_deepspeed"
    ),
    "campaign.settings:settle": "settings.training:merge_settings",
    "reporting.demands:Demand": "forecast.resources:Needs",
    "reporting.figures:Figure": "forecast.estimates:Estimate",
    "reporting.forecast:Forecast": "stages.graph:Graph.with_forecasts",
    "training.course:Course": "training.feeding:TrainingData",
    "training.journal:Journal": "compatibility.old_training:Journal",
    "training.loop:Trainer": "compatibility.old_training:Trainer",
    "training.session:Session": "compatibility.old_training:Session",
    "training.text_course:TextCourse": "training.pretraining_data:PretrainingData",
    "finetuning.task_course:TaskCourse": "finetuning.finetuning_data:FinetuningData",
}


class _OldModule(ModuleType):
    """This has no content of its own, and looks each name up where it is now."""

    def __getattr__(self, name: str) -> object:
        old = self.__name__.removeprefix("manyt5.")
        if renamed := MOVED.get(f"{old}:{name}"):
            module, _, path = renamed.partition(":")
            found: object = import_module(f"manyt5.{module}")
            for part in path.split("."):
                found = getattr(found, part)
            return found
        homes = [] if name.startswith("__") else [f"manyt5.{new}" for new in MOVED[old].split()]
        for home in map(import_module, homes):
            if hasattr(home, name):
                return getattr(home, name)
        raise AttributeError(f"{self.__name__} no longer has {name!r}; see docs/extending.md")


class _Importer:
    """Python asks this last, so it never stands in the way of a module that exists."""

    def find_spec(
        self, name: str, path: object, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "manyt5" or old not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=not MOVED[old])  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """An old module has no code to run."""


def install() -> None:
    sys.meta_path.append(_Importer())
