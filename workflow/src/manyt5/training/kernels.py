"""This module chooses the kernels: tf32, fused attention where it is right, and compiled blocks."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from manyt5.model.layers import Block
from manyt5.recipe.layout import Attention
from manyt5.recipe.memory import Workload

# This bounds the error's norm over the result's. bf16 gives about 0.01, a dropped bias about 1.
ATTENTION_TOLERANCE = 0.05


class _FusedAttentionError(RuntimeError):
    """The fused kernel could not run at all."""


def allow_tf32() -> None:
    """Allows tf32 in matrix products. A device without it, such as the MI250X, is unaffected."""
    torch.backends.cuda.matmul.allow_tf32 = True


def attention_kernels(attention: Attention) -> AbstractContextManager[object]:
    return sdpa_kernel(SDPBackend.MATH) if attention == "math" else nullcontext()


def compile_blocks(model: nn.Module) -> None:
    """Compiles each of the model's blocks on its own.

    All blocks of a stack share one graph, and DeepSpeed's hooks stay outside it.
    """
    for block in (module for module in model.modules() if isinstance(module, Block)):
        block.forward = torch.compile(block.forward, dynamic=False)  # type: ignore[method-assign]


def fused_attention_fault(work: Workload, device: torch.device, is_compiled: bool) -> str | None:
    """Says how the kernel that SDPA picks differs from the math kernel at this run's sizes, if so.

    ROCm's has given wrong results with a bias, and no error.
    """
    try:
        for case, name, error_share in fused_attention_errors(work, device, is_compiled):
            if not error_share <= ATTENTION_TOLERANCE:
                return f"fused attention's {name} is off by {error_share:.0%} in {case}"
    except _FusedAttentionError as error:
        return f"fused attention fails ({str(error).splitlines()[0]})"
    return None


def fused_attention_errors(
    work: Workload, device: torch.device, is_compiled: bool
) -> Iterator[tuple[str, str, float]]:
    """Gives each use of attention, each of its results, and that result's error against fp32."""
    dtype = torch.bfloat16 if work.bytes_per_value == 2 else torch.float32
    fused = torch.compile(_attention, dynamic=False) if is_compiled else _attention
    generator = torch.Generator().manual_seed(0)
    for case, bias in _biases(work, generator):
        size = (4, 2, work.shape.heads, bias.shape[-1], work.shape.d_kv)
        rows = torch.randn(size, generator=generator)
        rows[0] *= work.shape.d_kv**-0.5
        rows, bias = rows.to(device, dtype), bias.to(device, dtype)
        with attention_kernels("math"):
            expected = _results(_attention, rows.float(), bias.float())
        try:
            found = _results(fused, rows, bias)
        except RuntimeError as error:
            raise _FusedAttentionError(error) from error
        for name, right in expected.items():
            yield case, name, float((found[name].float() - right).norm() / right.norm())


def _biases(work: Workload, generator: torch.Generator) -> Iterator[tuple[str, Tensor]]:
    inputs, targets = (
        torch.randn(1, work.shape.heads, length, length, generator=generator)
        for length in (max(2, work.input_keys), max(2, work.target_length))
    )
    yield "the encoder", inputs
    yield "the decoder", targets + torch.full_like(targets, -torch.inf).triu(1)
    if work.pads_inputs:
        padding = torch.zeros(2, 1, 1, inputs.shape[-1])
        padding[1, ..., inputs.shape[-1] // 2 :] = -torch.inf
        yield "a padded encoder", inputs + padding
        yield "padded cross-attention", padding


def _attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)


def _results(attention: Callable[..., Tensor], rows: Tensor, bias: Tensor) -> dict[str, Tensor]:
    leaves = dict(zip(("query", "key", "value"), rows, strict=False)) | {"bias": bias}
    leaves = {name: tensor.clone() for name, tensor in leaves.items()}
    # Padding alone has nothing to learn.
    learnt = [name for name in leaves if name != "bias" or bias.shape[2] > 1]
    sources = [leaves[name].requires_grad_() for name in learnt]
    output = attention(*leaves.values())
    gradients = torch.autograd.grad(output, sources, rows[3], materialize_grads=True)
    names = (f"{name} gradient" for name in learnt)
    return {"output": output.detach(), **dict(zip(names, gradients, strict=True))}
