"""These locks keep two jobs from working in one stage's folder, or on the same GPUs."""

import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from manyt5.files.progress import say
from manyt5.files.storage import try_lock
from manyt5.results.failures import clear_failure
from manyt5.results.paths import LOCK
from manyt5.stages.spec import Spec


@contextmanager
def _locked(path: Path, waiting_line: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        if not try_lock(file):
            say(waiting_line)
            while not try_lock(file):
                time.sleep(0.5)
        yield


@contextmanager
def stage_lock(spec: Spec) -> Iterator[None]:
    """Locks a stage's folder, after waiting for any job that outlived its controller.

    On one machine, this is how a run attaches to such a job.
    """
    with _locked(spec.folder / LOCK, f"{spec.title}: attached to a job that is still running"):
        clear_failure(spec.folder)
        yield


def local_gpus(spec: Spec) -> AbstractContextManager[None]:
    """Gives a lock on this machine's GPUs.

    A new controller does not know that another model's job has outlived the last one.
    """
    path = spec.results.control / f"gpus-{socket.gethostname()}.lock"
    return _locked(path, f"{spec.title}: waiting for the GPUs")
