"""The training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from manyt5.campaign.errors import UserError
from manyt5.campaign.files import write_json
from manyt5.campaign.runs import Run
from manyt5.campaign.specs import TrainSpec
from manyt5.recipe.schedule import rate_share
from manyt5.training.checkpoints import Checkpoints
from manyt5.training.engine import Engine
from manyt5.training.feeding import Feeder
from manyt5.training.journal import Journal
from manyt5.training.ranks import Ranks
from manyt5.training.validation import Validator

# Agreeing makes the host wait for the device, so only slow steps can each afford it.
_SLOW_STEP_SECONDS = 5.0
_AGREE_EVERY_STEPS = 10
MAX_SKIPPED_IN_A_ROW = 10


@dataclass
class Trainer:
    spec: TrainSpec
    run: Run
    ranks: Ranks
    engine: Engine
    feeder: Feeder
    validator: Validator
    checkpoints: Checkpoints
    journal: Journal | None
    stop_is_requested: Callable[[], bool]
    best_validation_loss: float = math.inf
    _skipped_in_a_row: int = 0
    _agree_at: int = 0
    _agreed: tuple[int, float] = (0, 0.0)
    _saved_at: float = field(default_factory=time.monotonic)

    def train(self, resumed_step: int) -> int:
        """Gives the step reached: the run's last, unless a stop was requested."""
        settings = self.spec.settings
        self._agreed = (resumed_step, time.monotonic())
        for step in range(resumed_step + 1, self.run.steps + 1):
            rate = settings.learning_rate * rate_share(step, self.run.warmup_steps, self.run.steps)
            loss = self.engine.step(self.feeder.micro_batches(step), rate)
            self._watch_for_divergence(step)

            is_last = step == self.run.steps
            logs = step == 1 or is_last or step % settings.log_every_steps == 0
            if logs:
                self._log(step, loss, rate)
            validation_loss = None
            if is_last or step % settings.validate_every_steps == 0:
                validation_loss = self._validate(step)
            stops, is_overdue = (
                self._agree(step) if logs or step >= self._agree_at else (False, False)
            )
            if is_last or stops or is_overdue or self._is_worth_saving(step, validation_loss):
                self._save(step, validation_loss)
            if stops:
                return step
        return self.run.steps

    def _agree(self, step: int) -> tuple[bool, bool]:
        """Whether to stop, and whether a checkpoint is overdue, the same on every rank."""
        now = time.monotonic()
        seconds_per_step = (now - self._agreed[1]) / (step - self._agreed[0])
        stops, is_overdue, is_slow = self.ranks.any(
            self.stop_is_requested(), self._is_overdue(), seconds_per_step > _SLOW_STEP_SECONDS
        )
        self._agreed, self._agree_at = (step, now), step + (1 if is_slow else _AGREE_EVERY_STEPS)
        return stops, is_overdue

    def _watch_for_divergence(self, step: int) -> None:
        if self.engine.update_was_applied:
            self._skipped_in_a_row = 0
            return
        self._skipped_in_a_row += 1
        if self.journal:
            self.journal.say(f"warning: step {step:,} is not finite; no update was applied")
        if not self.engine.updates:
            raise RuntimeError(
                "the very first step is not finite, which points to the devices or their libraries"
            )
        # One bad batch is no reason to refuse a finished run; two in a row point to the weights.
        limit = 2 if step == self.run.steps else MAX_SKIPPED_IN_A_ROW
        if self._skipped_in_a_row >= limit:
            raise UserError(
                f"the loss or gradient was not finite in {self._skipped_in_a_row} steps in a row, "
                f"up to step {step:,}. None of them was applied or saved. Lower learning_rate and "
                f"run `manyt5 retrain {self.spec.model}`."
            )

    def _log(self, step: int, loss: Tensor, rate: float) -> None:
        mean_loss = self.ranks.sum(loss).item() / self.ranks.world_size
        if self.journal:
            norm = self.engine.gradient_norm if self.engine.update_was_applied else None
            self.journal.step(
                step, {"loss": mean_loss, "learning_rate": rate, "gradient_norm": norm}
            )

    def _validate(self, step: int) -> float | None:
        scores = self.validator(self.engine)
        if self.journal:
            self.journal.validation(step, scores)
        loss: float = scores["validation_loss"]
        return loss if math.isfinite(loss) else None

    def _is_overdue(self) -> bool:
        minutes, proof = self.spec.settings.checkpoint_every_minutes, self.spec.site_proof
        if self.ranks.is_first and proof and not proof.exists():
            return True  # The campaign's other trainings are waiting for this checkpoint.
        return minutes is not None and time.monotonic() - self._saved_at >= 60 * minutes

    def _is_worth_saving(self, step: int, validation_loss: float | None) -> bool:
        every = self.spec.settings.checkpoint_every_steps
        is_best = validation_loss is not None and validation_loss < self.best_validation_loss
        return (
            is_best or step in self.spec.settings.milestone_steps or not step % (every or math.inf)
        )

    def _save(self, step: int, validation_loss: float | None) -> None:
        if self._skipped_in_a_row and step < self.run.steps:
            return  # Weights that may be to blame must not push good checkpoints out.
        if self.journal:
            self.journal.flush()
        self.checkpoints.save(self.engine, step, validation_loss)
        self._saved_at = time.monotonic()
        self.best_validation_loss = min(self.best_validation_loss, validation_loss or math.inf)
        self.ranks.on_first(self._after_saving)

    def _after_saving(self) -> None:
        settings = self.spec.settings
        self.checkpoints.folders.apply_retention(
            settings.keep_checkpoints, settings.milestone_steps
        )
        if self.spec.site_proof and not self.spec.site_proof.exists():
            write_json(self.spec.site_proof, {"model": self.spec.model})
