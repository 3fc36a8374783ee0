"""The pilot: measures a model's step on the real devices, with made-up batches."""

import socket
import time
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import torch

from manyt5.campaign.errors import UserError
from manyt5.campaign.hardware import GIB
from manyt5.campaign.records import Outcome, Record
from manyt5.campaign.runs import precision_on, workload
from manyt5.campaign.specs import PilotSpec
from manyt5.model.initialisation import random_weights
from manyt5.recipe.layout import Attention
from manyt5.training.pilot_search import TIMED_STEPS, Search
from manyt5.training.ranks import Ranks
from manyt5.training.session import Session

# The rest is for the runtime, the network's buffers and fragmentation.
_USABLE_SHARE = 0.85
_GPU_ALL_REDUCE_BYTES, _CPU_ALL_REDUCE_BYTES = 2**28, 2**22


def pilot(spec: PilotSpec, session: Session) -> bool:
    ranks, settings = session.ranks, spec.settings
    devices = ranks.gather(partial(_device_facts, spec, ranks.device))
    facts: dict[str, Any] = {
        "software": {name: version(name) for name in ("torch", "deepspeed", "transformers")},
        "devices": devices,
        "all_reduce_gb_per_second": _all_reduce_gb_per_second(ranks),
    }
    work = workload(settings, settings.vocab_size, precision_on(spec.hardware, settings))
    attention = settings.attention or "fused"
    asked = replace(spec.layout, accumulation_steps=2, compile=False, attention=attention)
    builder = session.builder(asked, work)
    weights = random_weights(settings.model, spec.seed)
    engine = builder.t5_engine(settings, work.vocab_size, weights)
    usable_gib = _USABLE_SHARE * min(device["memory_gib"] for device in devices)
    search = Search(spec, session, engine, work, usable_gib)
    if builder.layout != asked:
        search.warnings.append("fused attention differs from the math kernel, and was not timed")
    attentions: list[Attention] = [builder.layout.attention, settings.attention or "math"]
    search.run(list(dict.fromkeys(attentions)))

    best = max(search.fitting, key=lambda trial: trial.tokens_per_second_per_device)
    facts |= asdict(best) | {"is_memory_bound": best.layout.attention in search.memory_bound}
    facts["trials"] = list(map(asdict, search.trials))
    outcome = Outcome("", facts, outputs=[], warnings=search.warnings)
    ranks.on_first(partial(Record(identity=spec.identity).finish, spec.folder, outcome))
    return True


def _device_facts(spec: PilotSpec, device: torch.device) -> dict[str, Any]:
    name, memory_gib = "cpu", spec.hardware.device_memory_gib
    if device.type != "cpu":
        found = torch.cuda.get_device_properties(device)
        name, memory_gib = found.name, min(memory_gib, found.total_memory / GIB)
    return {"host": socket.gethostname(), "name": name, "memory_gib": memory_gib}


def _all_reduce_gb_per_second(ranks: Ranks) -> float | None:
    """Bus bandwidth, as the NCCL and RCCL tests define it."""
    if ranks.world_size == 1:
        return None
    size = _CPU_ALL_REDUCE_BYTES if ranks.device.type == "cpu" else _GPU_ALL_REDUCE_BYTES
    seconds = []
    for _ in range(1 + TIMED_STEPS):
        values = torch.ones(size // 4, device=ranks.device)
        ranks.any(bool(values[0]))
        started = time.perf_counter()
        ranks.sum(values)[0].item()
        seconds.append(time.perf_counter() - started)
        if ranks.any(bool((values != ranks.world_size).any()))[0]:
            raise UserError(
                "an all-reduce gave a wrong sum, so training here would be corrupted; check "
                "`environment` under `site` against the cluster's documentation"
            )
    (slowest,) = ranks.largest(min(seconds[1:]))
    return 2 * size * (1 - 1 / ranks.world_size) / slowest / 1e9
