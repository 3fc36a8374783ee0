"""The forecast for a whole campaign. The plan shows it, and jobs ask Slurm for it."""

from manyt5.campaign.errors import Problems
from manyt5.campaign.later_stages import NER_PLACE
from manyt5.campaign.specs import (
    EvaluateSpec,
    ExportSpec,
    FetchSpec,
    PilotSpec,
    ShardSpec,
    Spec,
    TokenizerSpec,
    TrainingSpec,
)
from manyt5.campaign.stages import Graph
from manyt5.reporting import demands
from manyt5.reporting.finetune_forecast import base_config, forecast_finetune
from manyt5.reporting.model_forecast import ModelForecast, forecast_model
from manyt5.reporting.run_forecast import FinetuneForecast, RunForecast
from manyt5.reporting.speed import Speeds
from manyt5.reporting.text_forecast import forecast_text


class Forecast:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.campaign = graph, graph.campaign
        self.site = graph.campaign.config.site
        self.texts = {code: forecast_text(stage.spec) for code, stage in graph.shards.items()}
        speeds = Speeds(graph.campaign)
        self.models: dict[str, ModelForecast] = {}
        problems = Problems()
        for name, stages in graph.models.items():
            with problems.collecting(self.campaign.models[name].place):
                self.models[name] = forecast_model(self.campaign, stages, self.texts, speeds)
        self.finetunes: dict[str, FinetuneForecast] = {}
        for name, tuned in graph.later.finetunes.items():
            with problems.collecting(self.campaign.finetunes[name].place):
                self.finetunes[name] = forecast_finetune(self.campaign, tuned.train.spec, speeds)
        self.ner: dict[str, FinetuneForecast] = {}
        for label, stage in graph.later.ner.items():
            with problems.collecting(NER_PLACE):
                self.ner[label] = forecast_finetune(self.campaign, stage.spec, speeds)
        problems.raise_if_any()
        # By name, those that end in an export.
        self.runs: dict[str, RunForecast] = {**self.models, **self.finetunes}
        partition = self.site.partition(self.site.cpu_partition)
        self._max_cores = min(self.site.cpu_job_max_cores, partition.cores_per_node or 10**6)

    @property
    def billed_per_device_hour(self) -> float:
        """A whole node is billed for all its GPUs, also if training uses fewer."""
        hardware, partition = self.campaign.hardware, self.site.partition(self.site.gpu_partition)
        rate = self.site.billed_gpu_hours_per_device_hour
        if partition.whole_nodes and partition.devices_per_node and hardware.accelerator != "cpu":
            return rate * partition.devices_per_node / hardware.devices_per_node
        return rate

    def training(self, spec: TrainingSpec) -> RunForecast:
        return self.ner[spec.label] if spec.rule == "ner" else self.runs[spec.model]

    def demand(self, spec: Spec) -> demands.Demand:
        """For a training, only its disk: it is paid for in device-hours."""
        if isinstance(spec, FetchSpec | PilotSpec):
            return demands.Demand(1, 0, 0, 0, 10)
        if isinstance(spec, ShardSpec):
            return demands.shard_demand(spec, self.texts[spec.language], self._max_cores)
        if isinstance(spec, TrainingSpec):
            return demands.training_demand(
                self.training(spec), keeps_checkpoints=spec.rule != "ner"
            )
        if isinstance(spec, ExportSpec):
            return demands.export_demand(self.runs[spec.model], self._max_cores)
        if isinstance(spec, EvaluateSpec):
            config = base_config(self.campaign, spec.model, warnings=[])
            return demands.evaluation_demand(spec, config, self._max_cores)
        model = self.models[spec.model]
        if isinstance(spec, TokenizerSpec):
            return demands.tokenizer_demand(spec, model, self.texts, self._max_cores)
        text = self.texts[spec.language]
        return demands.tokenize_demand(model, spec.language, text, self._max_cores)
