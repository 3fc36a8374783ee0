"""What the loop needs from the thing that it teaches, be it text or tasks."""

from typing import Any, Protocol

from manyt5.data.corruption import Batch
from manyt5.training.engine import Engine


class Course(Protocol):
    flops_per_token: float

    def micro_batches(self, step: int) -> list[Batch]:
        """This rank's. They depend on the step alone."""

    def targets_in(self, step: int) -> float:
        """What the step's summed loss is divided by."""

    def input_tokens_until(self, step: int) -> int: ...

    def validate(self, engine: Engine) -> dict[str, Any]:
        """Gives `validation_loss` and whatever else is logged with it, or nothing."""
