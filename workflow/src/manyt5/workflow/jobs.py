"""Each pending stage as a job: its spec file, shell line and resources."""

import hashlib
import os
from functools import cached_property
from pathlib import Path

from manyt5.campaign.failures import clear_failure
from manyt5.campaign.files import read_json, write_atomically, write_json
from manyt5.campaign.paths import CANCELLED, RECORD
from manyt5.campaign.site import Site
from manyt5.campaign.specs import FetchSpec, Spec, TrainingSpec
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.resources import Resources, resources_of
from manyt5.workflow.shell import worker_line
from manyt5.workflow.snapshot import Snapshot

# Set when the controller's own job has requeued itself, and no person has asked for this run.
RENEWED_VARIABLE = "MANYT5_CONTROLLER_RENEWED"
_FORECAST = "forecast.json"


def first_forecast(job_folder: Path) -> float | None:
    """A training's device-hours as they were forecast before it started."""
    saved = read_json(job_folder / _FORECAST)
    return saved["device_hours"] if saved else None


class Job:
    def __init__(self, spec: Spec, forecast: Forecast, snapshot: Snapshot) -> None:
        self.spec, self._forecast, self._snapshot = spec, forecast, snapshot
        self.log = spec.results.log(spec.rule, spec.label)

    @cached_property
    def resources(self) -> Resources:
        return resources_of(self.spec, self._forecast)

    @cached_property
    def _spec_json(self) -> bytes:
        return self.spec.file_content()

    @property
    def _spec_file(self) -> Path:
        """Named by its content, so that a later run never rewrites a queued job's spec."""
        folder = self.spec.results.job_folder(self.spec.rule, self.spec.label)
        return folder / f"spec-{hashlib.sha256(self._spec_json).hexdigest()[:12]}.json"

    def shell_line(self, cores: int) -> str:
        # Fetching runs beside the controller, where there is a network, and in its Python.
        site = Site() if isinstance(self.spec, FetchSpec) else self._forecast.site
        return worker_line(site, self._snapshot.path, self._spec_file, cores)

    def prepare(self) -> None:
        self._snapshot.write()
        write_atomically(self._spec_file, self._spec_json)
        if isinstance(self.spec, TrainingSpec) and not (self.spec.folder / RECORD).exists():
            hours = self._forecast.training(self.spec).device_hours
            write_json(self._spec_file.with_name(_FORECAST), {"device_hours": hours})
        self.log.parent.mkdir(parents=True, exist_ok=True)
        if not os.environ.get(RENEWED_VARIABLE):
            # Running again means trying again.
            clear_failure(self.spec.folder)
            (self.spec.folder / CANCELLED).unlink(missing_ok=True)
