"""What a training tells about itself: metrics, progress lines and its attempts."""

import os
import statistics
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from manyt5.campaign.history import Attempt, read_attempts, write_attempts
from manyt5.campaign.progress import duration_text, say
from manyt5.campaign.runs import Run
from manyt5.campaign.specs import TrainSpec
from manyt5.recipe.flops import training_flops
from manyt5.recipe.layout import Layout
from manyt5.training.metrics import MetricsWriter

_SAY_EVERY_SECONDS = 10.0


class Journal:
    """Only the first rank keeps one."""

    def __init__(
        self, spec: TrainSpec, run: Run, layout: Layout, resumed_step: int, started_at: float
    ) -> None:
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
            f"{spec.settings.model.parameters(run.vocab_size):,} weights, steps "
            f"{resumed_step + 1:,} to {run.steps:,}, world size {layout.devices} x "
            f"{layout.sequences_per_device} sequences x {layout.accumulation_steps} micro-steps, "
            f"{run.precision}, ZeRO {layout.zero_stage}, on {spec.hardware.accelerator}"
        )

    def say(self, line: str) -> None:
        say(f"train {self._spec.model}: {line}")

    def step(self, step: int, values: Mapping[str, Any]) -> None:
        now, attempt = time.monotonic(), self._attempt
        tokens_per_step = self._run.sequences_per_step * self._spec.settings.input_length
        speed = (step - attempt.last_step) * tokens_per_step / (now - self._timed_since)
        # An attempt's first step also sets things up, and says little about the rest.
        if step > attempt.first_step:
            self._recent_speeds.append(speed)
            attempt.tokens_per_second = statistics.median(self._recent_speeds)
        attempt.last_step, self._timed_since = step, now
        pace = {
            "input_tokens": step * tokens_per_step,
            "tokens_per_second": speed,
            "share_of_peak": self._share_of_peak(speed),
            "world_size": attempt.devices,
        }
        self._metrics.write(step, {**values, **pace})
        if now - self._said_at >= _SAY_EVERY_SECONDS or step == self._run.steps:
            self._said_at = now
            left = (self._run.steps - step) * tokens_per_step / (attempt.tokens_per_second or speed)
            self.say(
                f"step {step:,}/{self._run.steps:,}, loss {values['loss']:.3f}, "
                f"{speed:,.0f} tokens/s, {duration_text(left)} left"
            )
            self._save_attempt()

    def validation(self, step: int, scores: Mapping[str, Any]) -> None:
        self._metrics.write(step, scores)
        self.say(f"step {step:,}, validation loss {scores['validation_loss']:.3f}")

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
        settings, peak_tflops = self._spec.settings, self._spec.hardware.device_peak_tflops
        if peak_tflops is None:
            return None
        lengths = (settings.input_length, settings.spans.target_length)
        flops_per_token = (
            training_flops(settings.model, self._run.vocab_size, *lengths) / lengths[0]
        )
        return tokens_per_second * flops_per_token / (peak_tflops * 1e12 * self._attempt.devices)
