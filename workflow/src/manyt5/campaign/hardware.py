"""This module finds the devices to train on, as the site states them or this machine has them."""

import os
import shutil
import subprocess
from pathlib import Path

from manyt5.files.values import Strict
from manyt5.recipe.layout import Layout
from manyt5.recipe.memory import Workload
from manyt5.settings.site import Accelerator, Site

GIB = 2**30
KFD_TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
# Small micro-batches are as fast as large ones on a CPU, and leave the machine usable.
_CPU_DEVICE_MEMORY_GIB = 8.0
_ASSUMED_GPU_MEMORY_GIB = 40.0
_ASSUMED_CORES_PER_DEVICE = 4


class Hardware(Strict):
    accelerator: Accelerator
    devices_per_node: int
    cores_per_device: int
    device_memory_gib: float
    device_peak_tflops: float | None
    single_node: bool

    def spare_bytes(self, layout: Layout, work: Workload) -> int:
        """Gives the memory that the loss may take for larger chunks, which only a GPU gains by."""
        on_cpu = self.accelerator == "cpu"
        return 0 if on_cpu else layout.spare_bytes(work, self.device_memory_gib * GIB)


def find_hardware(site: Site) -> Hardware:
    is_local = site.scheduler == "local"
    accelerator: Accelerator = site.accelerator or "cuda"
    gpu_memories_gib: list[float] = []
    if is_local and site.accelerator != "cpu":
        nvidia, amd = _nvidia_memories_gib(), _amd_memories_gib()
        accelerator = site.accelerator or ("cuda" if nvidia else "rocm" if amd else "cpu")
        gpu_memories_gib = amd if accelerator == "rocm" else nvidia
    devices = site.devices_per_node or len(gpu_memories_gib) or 1
    cores = max(1, usable_cores() // devices) if is_local else _ASSUMED_CORES_PER_DEVICE
    on_cpu = accelerator == "cpu"
    memory_gib = min(
        gpu_memories_gib, default=_CPU_DEVICE_MEMORY_GIB if on_cpu else _ASSUMED_GPU_MEMORY_GIB
    )
    return Hardware(
        accelerator=accelerator,
        devices_per_node=devices,
        cores_per_device=site.cores_per_device or cores,
        device_memory_gib=site.device_memory_gib or memory_gib,
        device_peak_tflops=None if on_cpu else site.device_peak_tflops,
        single_node=is_local,
    )


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def _nvidia_memories_gib() -> list[float]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    memories_mib = answer.stdout.split() if answer.returncode == 0 else []
    memories = [
        int(mib) / 1024 if mib.isdigit() else _ASSUMED_GPU_MEMORY_GIB for mib in memories_mib
    ]
    return _visible(memories, "CUDA_VISIBLE_DEVICES")


def _amd_memories_gib() -> list[float]:
    memories = []
    for node in sorted(KFD_TOPOLOGY.glob("*")):
        try:
            if _kfd_property(node, "simd_count"):
                memories.append(_kfd_property(node / "mem_banks/0", "size_in_bytes") / GIB)
        except OSError:
            continue  # This user may not open the device.
    return _visible(memories, "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def _kfd_property(folder: Path, name: str) -> int:
    words = (folder / "properties").read_text().split()
    return int(words[words.index(name) + 1]) if name in words else 0


def _visible(memories: list[float], *variables: str) -> list[float]:
    for variable in variables:
        if variable in os.environ:
            chosen = [name.strip() for name in os.environ[variable].split(",")]
            # A device named by its UUID is taken to be like the smallest.
            memories = [
                memories[int(name)] if name.isdigit() else min(memories)
                for name in chosen
                if memories and name not in ("", "-1")
                if not name.isdigit() or int(name) < len(memories)
            ]
    return memories
