"""The search finds the largest micro-batch that fits, and times each choice of kernels with it."""

import time
from dataclasses import dataclass, field, replace
from statistics import median

import torch

from manyt5.campaign.hardware import GIB
from manyt5.files.errors import UserError
from manyt5.recipe.batching import divisors
from manyt5.recipe.layout import Attention, Layout
from manyt5.recipe.memory import Workload
from manyt5.results.pilots import Trial
from manyt5.settings.training import ModelSettings
from manyt5.training.context import RankContext
from manyt5.training.engine import Engine
from manyt5.training.kernels import compile_blocks
from manyt5.training.peak_memory import peak_memory_bytes, reset_peak_memory

# With one more step to warm up, this makes an even number, as a change of accumulation needs.
TIMED_STEPS = 3


@dataclass
class Search:
    context: RankContext
    settings: ModelSettings
    # This is the model's own layout, and not that of the trial under way.
    planned: Layout
    seconds_allowed: float
    engine: Engine
    work: Workload
    usable_gib: float
    trials: list[Trial] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # For each choice of kernels, this has the trial with the largest micro-batch that fitted.
    fitting: list[Trial] = field(default_factory=list)

    memory_bound: set[Attention] = field(default_factory=set)

    def run(self, attentions: list[Attention]) -> None:
        for attention in attentions:
            self._grow(replace(self.engine.layout, attention=attention))
        if not self.fitting:
            raise UserError(
                f"the smallest micro-batch took {self.trials[0].peak_memory_gib:.1f} GiB, and "
                f"{self.usable_gib:.1f} can be used; set activation_checkpointing or zero_stage"
            )
        if self.planned.can_compile and self.settings.compile is not False:
            compile_blocks(self.engine.model)
            for trial in list(self.fitting):
                self._try_compiled(replace(trial.layout, compile=True))

    def _grow(self, layout: Layout) -> None:
        """Times ever larger micro-batches, but only while the peaks so far say that the next fits.

        A rank that ran out of memory would leave the others waiting in a collective.
        """
        given, done = self.settings.sequences_per_device, list[Trial]()
        for rows in [given] if given else divisors(self.planned.device_share):
            if done and self._is_late():
                break
            may_fit = not done or self._expected_gib(done, rows) <= self.usable_gib
            # From the second micro-step on, the gradients lie beside the activations.
            micro_steps = min(2, self.planned.device_share // rows)
            sized = replace(layout, sequences_per_device=rows, accumulation_steps=micro_steps)
            if not may_fit or (trial := self._time(sized)).peak_memory_gib > self.usable_gib:
                self.memory_bound.add(layout.attention)
                break
            done.append(trial)
        self.fitting += done[-1:]

    def _expected_gib(self, done: list[Trial], rows: int) -> float:
        last, size = done[-1], done[-1].layout.sequences_per_device
        if len(done) == 1:
            larger = replace(last.layout, sequences_per_device=rows)
            growth = larger.memory_bytes(self.work) - last.layout.memory_bytes(self.work)
            return last.peak_memory_gib + growth / GIB
        gained_gib = last.peak_memory_gib - done[-2].peak_memory_gib
        gained_rows = size - done[-2].layout.sequences_per_device
        return last.peak_memory_gib + (rows - size) * gained_gib / gained_rows

    def _try_compiled(self, layout: Layout) -> None:
        if self._is_late():
            return
        torch.compiler.reset()
        try:
            trial = self._time(layout)
        except torch._dynamo.exc.TorchDynamoException as error:
            self.warnings.append(f"torch.compile fails here ({str(error).splitlines()[0]})")
            return
        self.fitting += [trial] if trial.peak_memory_gib <= self.usable_gib else []

    def _is_late(self) -> bool:
        is_over = time.time() - self.context.started_at > self.seconds_allowed
        (is_late,) = self.context.ranks.any(is_over or self.context.stop_is_requested())
        if (
            is_late
            and (warning := "time ran out, so not every choice was tried") not in self.warnings
        ):
            self.warnings.append(warning)
        return is_late

    def _time(self, layout: Layout) -> Trial:
        ranks, work, rows = self.context.ranks, self.work, layout.sequences_per_device
        generator = torch.Generator().manual_seed(ranks.rank // layout.tensor_parallel)
        batch = [
            torch.randint(1, work.vocab_size, (rows, length), generator=generator).to(ranks.device)
            for length in (work.input_length, work.target_length)
        ]
        batch += [batch[0] > 0] if work.pads_inputs else []
        micro_batches, seconds = [tuple(batch)] * layout.accumulation_steps, []
        targets = layout.replicas * layout.device_share * work.target_length
        self.engine.change_layout(layout)
        reset_peak_memory(ranks.device)
        for _ in range(1 + TIMED_STEPS):
            started = time.perf_counter()
            self.engine.step(micro_batches, targets, rate=0.0).tolist()
            seconds.append(time.perf_counter() - started)
        step_seconds, peak = ranks.largest(median(seconds[1:]), peak_memory_bytes(ranks.device))
        speed = layout.device_share * work.input_length / layout.tensor_parallel / step_seconds
        self.context.say(
            f"{layout.choices_text}: {speed:,.0f} tokens/s per device, {peak / GIB:.1f} GiB"
        )
        self.trials.append(Trial(layout, speed, peak / GIB))
        return self.trials[-1]
