"""The output layer and its loss, a few rows at a time, so that the whole logits never exist."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from manyt5.recipe.memory import loss_chunk_rows


def _softmax_chunks(
    hidden: Tensor, weight: Tensor, targets: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """For each chunk: its rows, their probabilities in fp32, log Z, and the cross-entropy."""
    chunk_rows = loss_chunk_rows(len(weight))
    for start in range(0, len(hidden), chunk_rows):
        rows = slice(start, start + chunk_rows)
        logits = (hidden[rows] @ weight.T).float()
        target_logits = logits.gather(1, targets[rows, None])
        largest = logits.amax(1, keepdim=True)
        sums = logits.sub_(largest).exp_().sum(1, keepdim=True)
        log_z = largest + sums.log()
        yield rows, logits.div_(sums), log_z, (log_z - target_logits).squeeze(1)
        del logits


class _ChunkedLoss(torch.autograd.Function):
    """Finds the gradients while a chunk's logits exist, so that nothing is computed twice."""

    @staticmethod
    def forward(
        context: Any, hidden: Tensor, weight: Tensor, targets: Tensor, z_loss: float
    ) -> tuple[Tensor, Tensor]:
        token_losses = hidden.new_empty(len(hidden), dtype=torch.float32)
        penalty = token_losses.new_zeros(())
        hidden_gradient = torch.empty_like(hidden)
        weight_gradient = torch.zeros_like(weight, dtype=torch.float32)
        for rows, probabilities, log_z, losses in _softmax_chunks(hidden, weight, targets):
            token_losses[rows] = losses
            penalty += z_loss * log_z.square().sum()
            probabilities.mul_(1 + 2 * z_loss * log_z)
            probabilities.scatter_add_(1, targets[rows, None], -torch.ones_like(log_z))
            logit_gradient = probabilities.to(hidden.dtype)
            hidden_gradient[rows] = logit_gradient @ weight
            if hidden.dtype == torch.float32:
                weight_gradient.addmm_(logit_gradient.T, hidden[rows])
            else:
                weight_gradient += logit_gradient.T @ hidden[rows]
            del probabilities, logit_gradient
        context.save_for_backward(hidden_gradient, weight_gradient.to(weight.dtype))
        context.mark_non_differentiable(token_losses)
        return (token_losses.sum() + penalty) / len(hidden), token_losses

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        hidden_gradient, weight_gradient = context.saved_tensors
        scale = gradients[0] / len(hidden_gradient)
        return hidden_gradient * scale, weight_gradient * scale, None, None


class OutputLayer(nn.Module):
    def __init__(self, d_model: int, vocab_size: int, z_loss: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(vocab_size, d_model))
        self.z_loss = z_loss

    def forward(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The mean loss with z-loss, to train on; and each target token's cross-entropy."""
        arguments = (hidden.flatten(0, 1), self.weight, targets.flatten())
        if torch.is_grad_enabled():
            objective, token_losses = _ChunkedLoss.apply(*arguments, self.z_loss)  # type: ignore[no-untyped-call]
        else:
            token_losses = torch.cat([chunk[-1] for chunk in _softmax_chunks(*arguments)])
            objective = token_losses.mean()
        return objective, token_losses.view_as(targets)
