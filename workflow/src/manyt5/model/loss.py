"""The output layer computes its loss a few rows at a time, so the whole logits never exist."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from manyt5.recipe.memory import loss_chunk_rows
from manyt5.recipe.vocabulary import IGNORED


class _Chunk(NamedTuple):
    rows: slice
    # These are exp(logit - the row's largest), in fp32, and each row's sum of them.
    exponentials: Tensor
    sums: Tensor
    log_z: Tensor
    losses: Tensor


def _chunks(hidden: Tensor, weight: Tensor, targets: Tensor) -> Iterator[_Chunk]:
    """Yields the softmax terms and losses of a few rows at a time.

    Every chunk's logits are written into the same buffer.
    """
    chunk_rows = loss_chunk_rows(len(weight))
    buffer = hidden.new_empty(min(chunk_rows, len(hidden)), len(weight))
    for start in range(0, len(hidden), chunk_rows):
        rows = slice(start, start + chunk_rows)
        logits = torch.mm(hidden[rows], weight.T, out=buffer[: len(hidden) - start]).float()
        target_logits = logits.gather(1, targets[rows, None].clamp(min=0))
        largest = logits.amax(1, keepdim=True)
        sums = logits.sub_(largest).exp_().sum(1, keepdim=True)
        log_z = largest + sums.log()
        losses = (log_z - target_logits).squeeze(1) * (targets[rows] != IGNORED)
        yield _Chunk(rows, logits, sums, log_z, losses)
        del logits


class _ChunkedLoss(torch.autograd.Function):
    """This loss finds the gradients while a chunk's logits exist, so nothing is computed twice."""

    @staticmethod
    def forward(
        context: Any, hidden: Tensor, weight: Tensor, targets: Tensor, z_loss: float
    ) -> tuple[Tensor, Tensor]:
        token_losses = hidden.new_empty(len(hidden), dtype=torch.float32)
        penalty = token_losses.new_zeros(())
        hidden_gradient = torch.empty_like(hidden)
        weight_gradient = torch.zeros_like(weight, dtype=torch.float32)
        for rows, exponentials, sums, log_z, losses in _chunks(hidden, weight, targets):
            counts = (targets[rows, None] != IGNORED).float()
            token_losses[rows] = losses
            penalty += z_loss * (counts * log_z.square()).sum()
            exponentials.mul_(counts * (1 + 2 * z_loss * log_z) / sums)
            exponentials.scatter_add_(1, targets[rows, None].clamp(min=0), -counts)
            logit_gradient = exponentials.to(hidden.dtype)
            hidden_gradient[rows] = logit_gradient @ weight
            if hidden.dtype == torch.float32:
                weight_gradient.addmm_(logit_gradient.T, hidden[rows])
            else:
                weight_gradient += logit_gradient.T @ hidden[rows]
            del exponentials, logit_gradient
        context.gradients = hidden_gradient, weight_gradient.to(weight.dtype)
        context.mark_non_differentiable(token_losses)
        return token_losses.sum() + penalty, token_losses

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        # They are scaled in place and let go of, so that autograd takes them without a copy.
        hidden_gradient, weight_gradient = context.gradients
        del context.gradients
        return hidden_gradient.mul_(gradients[0]), weight_gradient.mul_(gradients[0]), None, None


class OutputLayer(nn.Module):
    def __init__(self, d_model: int, vocab_size: int, z_loss: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(vocab_size, d_model))
        self.z_loss = z_loss

    def forward(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the summed loss with z-loss, to train on, and each target token's cross-entropy."""
        arguments = (hidden.flatten(0, 1), self.weight, targets.flatten())
        if torch.is_grad_enabled():
            objective, token_losses = _ChunkedLoss.apply(*arguments, self.z_loss)  # type: ignore[no-untyped-call]
        else:
            token_losses = torch.cat([chunk.losses for chunk in _chunks(*arguments)])
            objective = token_losses.sum()
        return objective, token_losses.view_as(targets)
