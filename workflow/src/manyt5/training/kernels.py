"""The choice of kernels: tf32, fused attention where it is right, and compiled blocks."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from manyt5.model.layers import Block
from manyt5.recipe.layout import Attention
from manyt5.recipe.memory import Workload

# Of the error's norm against the result's. bf16 gives about 0.01, and a dropped bias about 1.
_TOLERANCE = 0.05


def allow_tf32() -> None:
    """It changes nothing on a device that has none, such as the MI250X."""
    torch.backends.cuda.matmul.allow_tf32 = True


def attention_kernels(attention: Attention) -> AbstractContextManager[object]:
    return sdpa_kernel(SDPBackend.MATH) if attention == "math" else nullcontext()


def compile_blocks(model: nn.Module) -> None:
    """All blocks of a stack share one graph, and DeepSpeed's hooks stay outside it."""
    for block in (module for module in model.modules() if isinstance(module, Block)):
        block.forward = torch.compile(block.forward, dynamic=False)  # type: ignore[method-assign]


def fused_attention_fault(work: Workload, device: torch.device) -> str | None:
    """How the kernel that SDPA picks differs from the math kernel, at this run's sizes.

    ROCm's has given wrong results with a bias, and no error (pytorch issue 147460).
    """
    dtype = torch.bfloat16 if work.bytes_per_value == 2 else torch.float32
    generator = torch.Generator().manual_seed(0)
    for length, is_causal in ((work.input_keys, False), (work.target_length, True)):
        rows = torch.randn(4, 2, work.shape.heads, length, work.shape.d_kv, generator=generator)
        rows[0] *= work.shape.d_kv**-0.5
        bias = torch.randn(1, work.shape.heads, length, length, generator=generator)
        if is_causal:
            bias += torch.full((length, length), -torch.inf).triu(1)
        rows, bias = rows.to(device, dtype), bias.to(device, dtype)
        with attention_kernels("math"):
            expected = _attend(rows.float(), bias.float())
        try:
            found = _attend(rows, bias)
        except RuntimeError as error:
            return f"fused attention fails ({str(error).splitlines()[0]})"
        for name, right in expected.items():
            error_share = float((found[name].float() - right).norm() / right.norm())
            if not error_share <= _TOLERANCE:
                return f"fused attention's {name} is off by {error_share:.0%} at length {length}"
    return None


def _attend(rows: Tensor, bias: Tensor) -> dict[str, Tensor]:
    leaves = [tensor.clone().requires_grad_() for tensor in (*rows[:3], bias)]
    query, key, value, bias = leaves
    output = functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
    gradients = torch.autograd.grad(output, leaves, rows[3], materialize_grads=True)
    names = (f"{name} gradient" for name in ("query", "key", "value", "bias"))
    return {"output": output.detach(), **dict(zip(names, gradients, strict=True))}
