"""In Megatron's tensor parallelism, each device has some of the heads and feed-forward units.

Embeddings, norms and the output layer stay whole, and get the same gradients on every device.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn

from manyt5.model.initialisation import WeightSource, role_of
from manyt5.model.layers import Attention, GatedGelu, Relu
from manyt5.model.t5 import T5

_SPLIT_DIMENSIONS = {
    **dict.fromkeys(["q", "k", "v", "wi", "wi_0", "wi_1"], 0),
    **dict.fromkeys(["o", "wo", "relative_attention_bias"], 1),
}


def split_dimension(name: str) -> int | None:
    return _SPLIT_DIMENSIONS.get(role_of(name))


def whole_size(name: str, size: torch.Size, parts: int) -> torch.Size:
    split = split_dimension(name) if parts > 1 else None
    return torch.Size(n * parts if dimension == split else n for dimension, n in enumerate(size))


def own_part(name: str, whole: Tensor, group: distributed.ProcessGroup | None) -> Tensor:
    if group is None or (dimension := split_dimension(name)) is None:
        return whole
    return whole.chunk(group.size(), dimension)[group.rank()].clone().contiguous()


def joined(name: str, part: Tensor, group: distributed.ProcessGroup | None) -> Tensor:
    if group is None or (dimension := split_dimension(name)) is None:
        return part
    parts = [torch.empty_like(part) for _ in range(group.size())]
    distributed.all_gather(parts, part.contiguous(), group)
    return torch.cat(parts, dimension)


def own_parts(weights: WeightSource, group: distributed.ProcessGroup) -> WeightSource:
    return lambda name, size: own_part(
        name, weights(name, whole_size(name, size, group.size())), group
    )


def connect(model: T5, group: distributed.ProcessGroup) -> None:
    """Joins a model of one device's shape to its other parts."""
    for module in model.modules():
        if isinstance(module, Attention | GatedGelu | Relu):
            module.forward = partial(_divided_forward, module, group)  # type: ignore[method-assign]
    for name, parameter in model.named_parameters():
        # DeepSpeed counts the others once in the gradient's norm, and these on every device.
        parameter.tensor_model_parallel = split_dimension(name) is not None  # type: ignore[attr-defined]


def _divided_forward(module: nn.Module, group: Any, hidden: Tensor, *rest: Any) -> Tensor:
    shared = _SumOfGradients.apply(hidden, group)  # type: ignore[no-untyped-call]
    if rest:
        source, bias = rest
        source = shared if source is hidden else _SumOfGradients.apply(source, group)  # type: ignore[no-untyped-call]
        rest = (source, bias)
    output: Tensor = _Sum.apply(type(module).forward(module, shared, *rest), group)  # type: ignore[no-untyped-call]
    return output


def _summed(tensor: Tensor, group: distributed.ProcessGroup) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total, group=group)
    return total


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, group: distributed.ProcessGroup) -> Tensor:
        return _summed(tensor, group)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


class _SumOfGradients(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, group: distributed.ProcessGroup) -> Tensor:
        context.group = group
        return tensor.view_as(tensor)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _summed(gradients[0], context.group), None
