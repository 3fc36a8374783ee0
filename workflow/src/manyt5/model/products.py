"""Matrices that take the same input are multiplied in one product, and stay separate weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class _JointProduct(torch.autograd.Function):
    """This joins the matrices anew for the backward pass, so that no copy of them is kept."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, *weights: Tensor) -> Tensor:
        context.save_for_backward(hidden, *weights)
        return functional.linear(hidden, torch.cat(weights))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        (gradient,), (hidden, *weights) = gradients, context.saved_tensors
        joint_gradient = gradient.flatten(0, -2).T @ hidden.flatten(0, -2)
        return gradient @ torch.cat(weights), *joint_gradient.chunk(len(weights))


class WithJointProducts(nn.Module):
    """A part of this kind has several equally wide layers that take the same input."""

    # ZeRO 3 needs this to be False, since it gathers a weight only when its own layer is called.
    joins_products = True

    def projections(self, hidden: Tensor, *layers: nn.Linear) -> Sequence[Tensor]:
        """Gives what each of the layers makes of `hidden`."""
        if not self.joins_products:
            return [layer(hidden) for layer in layers]
        joint: Tensor = _JointProduct.apply(hidden, *(layer.weight for layer in layers))  # type: ignore[no-untyped-call]
        return joint.chunk(len(layers), -1)
