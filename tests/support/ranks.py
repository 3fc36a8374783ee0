"""Runs a script as several ranks. DeepSpeed takes seconds to import, so cases share a process."""

import sys
from pathlib import Path

import torch

from support.campaigns import Process


def run_ranks(script, folder, count, *arguments):
    """Gives what the script has saved in results.pt."""
    shared = {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), "DS_ACCELERATOR": "cpu"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "MANYT5_RENDEZVOUS": f"file://{folder}/rendezvous"}
    command = [sys.executable, Path(script).resolve(), folder, *arguments]
    ranks = [
        Process(command, folder, folder / f"{n}.out", shared | {"RANK": n, "LOCAL_RANK": n})
        for n in map(str, range(count))
    ]
    try:
        for rank in ranks:
            rank.finish()
    finally:
        for rank in ranks:
            rank.end_session()
    return torch.load(folder / "results.pt")
