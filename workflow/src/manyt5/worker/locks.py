"""Keeps two jobs from working in one stage's folder."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from manyt5.campaign.failures import clear_failure
from manyt5.campaign.files import try_lock
from manyt5.campaign.paths import LOCK
from manyt5.campaign.progress import say
from manyt5.campaign.specs import Spec


@contextmanager
def stage_lock(spec: Spec) -> Iterator[None]:
    """Waits for a job that outlived its controller; on one machine, this is how a run attaches."""
    spec.folder.mkdir(parents=True, exist_ok=True)
    with (spec.folder / LOCK).open("a") as file:
        if not try_lock(file):
            say(f"{spec.rule} {spec.label}: attached to a job that is still running")
            while not try_lock(file):
                time.sleep(0.5)
        clear_failure(spec.folder)
        yield
