"""A model and its optimiser under DeepSpeed ZeRO, seen as whole tensors whatever the layout."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import deepspeed
import torch
from deepspeed import utils as fragments
from packaging.version import Version
from torch import Tensor

from manyt5.campaign.settings import RecipeSettings
from manyt5.model.initialisation import weight_scale
from manyt5.model.t5 import T5
from manyt5.recipe.layout import Layout
from manyt5.training.checkpoint_files import WEIGHT

MicroBatch = tuple[Tensor, Tensor]
_BUCKET_ELEMENTS = 5 * 10**7


def new_optimiser(model: T5, weight_decay: float) -> torch.optim.AdamW:
    """AdamW whose rate for each weight is relative to its initial size, as Adafactor's is.

    Under ZeRO an optimiser sees one flat slice per group, so anything per tensor would be wrong.
    """
    groups: dict[float, list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        groups.setdefault(weight_scale(name, model.shape), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": group, "scale": scale, "weight_decay": weight_decay if scale != 1 else 0.0}
            for scale, group in groups.items()
        ],
        betas=(0.9, 0.98),
        # A large batch's mean gradient on the embedding can be as small as the usual 1e-8.
        eps=1e-12,
        fused=True,
    )


def set_rate(optimiser: torch.optim.Optimizer, learning_rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = learning_rate * group["scale"]


def deepspeed_config(layout: Layout, is_bf16: bool, gradient_clip: float, on_gpu: bool) -> Any:
    zero: dict[str, Any] = {
        "stage": layout.zero_stage,
        "overlap_comm": on_gpu,
        "reduce_bucket_size": _BUCKET_ELEMENTS,
        "allgather_bucket_size": _BUCKET_ELEMENTS,
    }
    if layout.offload:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": on_gpu}
    return {
        "train_micro_batch_size_per_gpu": layout.sequences_per_device,
        "gradient_accumulation_steps": layout.accumulation_steps,
        "gradient_clipping": gradient_clip,
        "bf16": {"enabled": is_bf16},
        "zero_optimization": zero,
        # torch's AdamW needs no compiler, on any device.
        "zero_force_ds_cpu_optimizer": False,
        "steps_per_print": None,
    }


class Engine:
    """All ranks must make the same calls, in the same order."""

    def __init__(
        self,
        model: T5,
        settings: RecipeSettings,
        layout: Layout,
        device: torch.device,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        self.heartbeat = heartbeat
        self.sizes = {name: parameter.shape for name, parameter in model.named_parameters()}
        self._optimiser = new_optimiser(model, settings.weight_decay)
        fragments.logger.setLevel(logging.WARNING)
        # Or DeepSpeed spends over a minute compiling collectives that only CPUs would use.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        is_bf16 = model.shared.weight.dtype == torch.bfloat16
        config = deepspeed_config(layout, is_bf16, settings.gradient_clip, device.type != "cpu")
        self._engine, *_ = deepspeed.initialize(
            model=model, optimizer=self._optimiser, config=config
        )
        self._parameters = dict(model.named_parameters())
        self._moments_are_linked = layout.zero_stage == 3
        _skip_non_finite_updates(self._engine.optimizer, layout.zero_stage)

    def step(self, micro_batches: Sequence[MicroBatch], learning_rate: float) -> Tensor:
        """One update. Gives this rank's mean cross-entropy, still on the device."""
        set_rate(self._optimiser, learning_rate)
        losses = []
        for inputs, targets in micro_batches:
            # Every row has as many targets, so the mean of the means is the mean over tokens.
            objective, token_losses = self._engine(inputs, targets)
            self._engine.backward(objective)
            self._engine.step()
            losses.append(token_losses.mean())
            self.heartbeat()
        if not self._moments_are_linked and self.update_was_applied:
            _link_moments(self._engine.optimizer)
            self._moments_are_linked = True
        return torch.stack(losses).mean()

    @property
    def update_was_applied(self) -> bool:
        return bool(self._engine.was_step_applied())

    @property
    def gradient_norm(self) -> float:
        return float(self._engine.get_global_grad_norm())

    @torch.no_grad()
    def token_losses(self, inputs: Tensor, targets: Tensor) -> Tensor:
        self._engine.eval()
        token_losses: Tensor = self._engine(inputs, targets)[1]
        self._engine.train()
        self.heartbeat()
        return token_losses

    @property
    def updates(self) -> int:
        """How many updates Adam has made; its bias correction depends on that."""
        return max((int(state["step"]) for state in self._optimiser.state.values()), default=0)

    @updates.setter
    def updates(self, count: int) -> None:
        for state in self._optimiser.state.values():
            state["step"].fill_(count)

    def whole(self, name: str, kind: str) -> Tensor:
        """A weight or one of its moments in fp32, gathered from the ranks that share it."""
        parameter = self._parameters[name]
        tensor: Tensor
        if kind == WEIGHT:
            tensor = fragments.safe_get_full_fp32_param(parameter)
        else:
            tensor = fragments.safe_get_full_optimizer_state(parameter, kind)
        self.heartbeat()
        return tensor

    def set_whole(self, name: str, kind: str, tensor: Tensor) -> None:
        """Moments exist only after an update, so one must come first; a rate of 0 will do."""
        parameter = self._parameters[name]
        if kind == WEIGHT:
            with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
                parameter.data.copy_(tensor)
            fragments.safe_set_full_fp32_param(parameter, tensor)
        else:
            fragments.safe_set_full_optimizer_state(parameter, tensor, kind)
        self.heartbeat()


def _link_moments(zero_optimiser: Any) -> None:
    """ZeRO 1 and 2 do this after the first group's update, when the other groups have no state."""
    zero_optimiser._hp_optimizer_states_linked = False
    zero_optimiser._lazy_init_hp_params_optimizer_state()


def _skip_non_finite_updates(zero_optimiser: Any, zero_stage: int) -> None:
    """Before 0.20.3, DeepSpeed's config can ask for this only in some stages and precisions."""
    if zero_stage < 3:
        zero_optimiser.check_grad_overflow = True
    elif Version(deepspeed.__version__) < Version("0.20.3"):
        begin_step = zero_optimiser._pre_step

        def begin_step_and_check() -> None:
            begin_step()
            zero_optimiser.check_overflow()

        zero_optimiser._pre_step = begin_step_and_check
