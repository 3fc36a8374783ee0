"""What a training tells about itself: metrics, progress lines and its attempts."""

import os
import statistics
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from manyt5.campaign.history import (
    Attempt,
    overfitting_warning,
    read_attempts,
    read_metrics,
    write_attempts,
)
from manyt5.campaign.progress import duration_text, say
from manyt5.campaign.runs import Run
from manyt5.campaign.specs import TrainingSpec
from manyt5.training.course import Course
from manyt5.training.engine import Engine
from manyt5.training.metrics import MetricsWriter

_SAY_EVERY_SECONDS = 10.0


class Journal:
    """Only the first rank keeps one."""

    def __init__(
        self,
        spec: TrainingSpec,
        run: Run,
        engine: Engine,
        course: Course,
        resumed_step: int,
        started_at: float,
    ) -> None:
        layout, self._course = engine.layout, course
        self._has_warned_of_overfitting = False
        self._spec, self._run, self._started_at = spec, run, started_at
        self._metrics = MetricsWriter(spec.folder, resumed_step)
        self._attempt = Attempt(
            site=spec.site_name,
            accelerator=spec.hardware.accelerator,
            slurm_job=os.environ.get("SLURM_JOB_ID"),
            layout=asdict(layout),
            first_step=resumed_step + 1,
            last_step=resumed_step,
        )
        self._attempts = [*read_attempts(spec.folder), self._attempt]
        self._recent_speeds: deque[float] = deque(maxlen=50)
        self._timed_since = time.monotonic()
        self._said_at = float("-inf")
        self.flush()
        self.say(
            f"{sum(size.numel() for size in engine.sizes.values()):,} weights, steps "
            f"{resumed_step + 1:,} to {run.steps:,}, world size {layout.devices} x "
            f"{layout.sequences_per_device} sequences x {layout.accumulation_steps} micro-steps, "
            f"{run.precision}, ZeRO {layout.zero_stage}, on {spec.hardware.accelerator}"
        )

    def say(self, line: str) -> None:
        say(f"{self._spec.rule} {self._spec.label}: {line}")

    def step(self, step: int, values: Mapping[str, Any]) -> None:
        now, attempt = time.monotonic(), self._attempt
        tokens_until = self._course.input_tokens_until
        speed = (tokens_until(step) - tokens_until(attempt.last_step)) / (now - self._timed_since)
        # An attempt's first step also sets things up, and says little about the rest.
        if step > attempt.first_step:
            self._recent_speeds.append(speed)
            attempt.tokens_per_second = statistics.median(self._recent_speeds)
        attempt.last_step, self._timed_since = step, now
        pace = {
            "input_tokens": tokens_until(step),
            "tokens_per_second": speed,
            "share_of_peak": self._share_of_peak(speed),
            "world_size": attempt.devices,
        }
        self._metrics.write(step, {**values, **pace})
        if now - self._said_at >= _SAY_EVERY_SECONDS or step == self._run.steps:
            self._said_at = now
            tokens_left = tokens_until(self._run.steps) - tokens_until(step)
            left = tokens_left / (attempt.tokens_per_second or speed)
            self.say(
                f"step {step:,}/{self._run.steps:,}, loss {values['loss']:.3f}, "
                f"{speed:,.0f} tokens/s, {duration_text(left)} left"
            )
            self._save_attempt()

    def validation(self, step: int, scores: Mapping[str, Any]) -> None:
        self._metrics.write(step, scores)
        self.say(f"step {step:,}, validation loss {scores['validation_loss']:.3f}")
        if not self._has_warned_of_overfitting and (
            warning := overfitting_warning(read_metrics(self._spec.folder))
        ):
            self._has_warned_of_overfitting = True
            self.say(f"warning: {warning}")

    def flush(self) -> None:
        self._metrics.flush()
        self._save_attempt()

    def close(self) -> None:
        self._save_attempt()
        self._metrics.close()

    def _save_attempt(self) -> None:
        self._attempt.updated_at = time.time()
        self._attempt.seconds = self._attempt.updated_at - self._started_at
        write_attempts(self._spec.folder, self._attempts)

    def _share_of_peak(self, tokens_per_second: float) -> float | None:
        peak_tflops = self._spec.hardware.device_peak_tflops
        if peak_tflops is None:
            return None
        flops_per_second = tokens_per_second * self._course.flops_per_token
        return flops_per_second / (peak_tflops * 1e12 * self._attempt.devices)
