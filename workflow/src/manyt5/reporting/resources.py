"""What each job asks of Slurm, or of this machine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from manyt5.campaign.hardware import usable_cores
from manyt5.campaign.site import Partition, Site
from manyt5.campaign.specs import PilotSpec, RankSpec, ShardSpec, Spec, TokenizeSpec, TrainingSpec
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.run_forecast import RunForecast

# Slurm bills what a job uses, so asking for too long costs only a later start.
_CPU_TIME_MARGIN = 3.0
_TRAINING_TIME_MARGIN = 1.5
_START_UP_MINUTES = 30
PILOT_MINUTES = 30
# Below this, one more core would only wait for the first.
_LOCAL_SECONDS_FOR_ALL_CORES = 5.0


@dataclass(frozen=True)
class Resources:
    """The names are those of Snakemake's resources, where `runtime` is in minutes."""

    cpus_per_task: int
    mem_mb: int
    runtime: int
    slurm_partition: str
    nodes: int = 1
    tasks_per_node: int = 1
    gpus_per_node: int = 0
    # 1 for a job that takes this machine's GPUs; the local profile has one to give.
    local_gpu_sets: int = 0


def resources_of(spec: Spec, forecast: Forecast) -> Resources:
    if isinstance(spec, PilotSpec):
        site, nodes = forecast.site, spec.layout.devices // spec.hardware.devices_per_node
        partition_name = site.pilot_partition or site.gpu_partition
        minutes_allowed = min(PILOT_MINUTES, site.partition(partition_name).minutes_on(nodes))
        return _rank_resources(spec, site, partition_name, nodes, minutes_allowed)
    if isinstance(spec, TrainingSpec):
        return _training_resources(spec, forecast)
    site, demand = forecast.site, forecast.demand(spec)
    partition, cores = site.partition(site.cpu_partition), demand.cores
    if site.scheduler == "local" and isinstance(spec, ShardSpec | TokenizeSpec):
        cores = usable_cores() if demand.core_seconds > _LOCAL_SECONDS_FOR_ALL_CORES else 1
    minutes = _START_UP_MINUTES + _CPU_TIME_MARGIN * 60 * demand.hours
    return Resources(
        cpus_per_task=cores,
        mem_mb=math.ceil(1024 * demand.memory_gib),
        runtime=min(math.ceil(minutes), partition.max_minutes),
        slurm_partition=site.cpu_partition or "",
    )


def _training_resources(spec: TrainingSpec, forecast: Forecast) -> Resources:
    site, model = forecast.site, forecast.training(spec)
    needed = _START_UP_MINUTES + _TRAINING_TIME_MARGIN * 60 * model.wall_hours * model.share_left
    limit = site.partition(site.gpu_partition).minutes_on(model.nodes)
    minutes = site.train_minutes or min(math.ceil(needed + site.stop_margin_minutes), limit)
    return _rank_resources(spec, site, site.gpu_partition, model.nodes, minutes)


def _rank_resources(
    spec: RankSpec, site: Site, partition: str | None, nodes: int, minutes: int
) -> Resources:
    hardware = spec.hardware
    is_local, on_gpus = hardware.single_node, hardware.accelerator != "cpu"
    ranks = hardware.devices_per_node
    return Resources(
        cpus_per_task=hardware.cores_per_device * (ranks if is_local else 1),
        mem_mb=math.ceil(1024 * site.host_memory_gib_per_device * ranks),
        runtime=minutes,
        slurm_partition=partition or "",
        nodes=nodes,
        tasks_per_node=1 if is_local else ranks,
        gpus_per_node=ranks if on_gpus else 0,
        local_gpu_sets=int(is_local and on_gpus),
    )


def time_limit_segments(model: RunForecast, site: Site) -> int:
    """How many times a training must get its nodes."""
    if site.scheduler == "local":
        return 1
    limit = site.train_minutes or site.partition(site.gpu_partition).minutes_on(model.nodes)
    return math.ceil(60 * model.wall_hours / (limit - site.stop_margin_within(limit)))


def _exceeded_limits(resources: Resources, partition: Partition) -> list[str]:
    asked_and_allowed = {
        "nodes": (resources.nodes, partition.max_nodes),
        "minutes": (resources.runtime, partition.minutes_on(resources.nodes)),
        "cores a node": (
            resources.cpus_per_task * resources.tasks_per_node,
            partition.cores_per_node,
        ),
        "GiB a node": (resources.mem_mb / 1024, partition.memory_gib_per_node),
    }
    return [
        f"{asked:g} {unit}, and the partition {resources.slurm_partition} allows {allowed:g}"
        for unit, (asked, allowed) in asked_and_allowed.items()
        if allowed is not None and asked > allowed
    ]


def limit_problems(specs: Sequence[Spec], forecast: Forecast) -> list[str]:
    if forecast.site.scheduler == "local":
        return []
    jobs: dict[tuple[str, str], list[str]] = {}
    for spec in specs:
        resources = resources_of(spec, forecast)
        for excess in _exceeded_limits(
            resources, forecast.site.partition(resources.slurm_partition)
        ):
            jobs.setdefault((spec.rule, excess), []).append(spec.label)
    return [
        f"{rule} asks for {excess} ({', '.join(labels)}); ask for less, or choose another "
        "partition under `site`"
        for (rule, excess), labels in jobs.items()
    ]
