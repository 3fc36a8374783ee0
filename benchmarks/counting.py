"""Counts what code would ask of a GPU: its kernels, the bytes that they move, and the waits."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
_ALLOCATIONS = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten._unsafe_view}
# These touch only a few values of their first argument.
_SPARSE = {aten.gather, aten.scatter_, aten.scatter_add_, aten.embedding}
# These do not read their first argument.
_FILLING = {aten.copy_, aten.zero_, aten.fill_, aten.zeros_like, aten.ones_like, aten.new_zeros}
_WAITING = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select}


class Traffic(TorchDispatchMode):
    """Each operation counts as one kernel, which reads its inputs and writes its outputs once."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: Counter[str] = Counter()
        self.bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, operation = func(*args, **kwargs or {}), func.overloadpacket
        if func.is_view or operation in _ALLOCATIONS or func.namespace == "prim":
            return result
        read = args[1:] if operation in _SPARSE | _FILLING else args
        written = () if operation in _SPARSE and result is args[0] else result
        tensors = [each for each in tree_leaves([read, written]) if isinstance(each, torch.Tensor)]
        self.kernels[operation.__name__] += 1
        self.bytes += sum(min(each.nbytes, each.untyped_storage().nbytes()) for each in tensors)
        return result


class _Reads(TorchDispatchMode):
    def __init__(self, waits: list[str]) -> None:
        super().__init__()
        self._waits = waits

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in _WAITING:
            self._waits.append(func.overloadpacket.__name__)
        return func(*args, **kwargs or {})


@contextmanager
def device_waits() -> Iterator[list[str]]:
    """Lists each call, in whichever library, with which the host would wait for a GPU.

    These are reads of a value, copies of a value to the device, and calls of `synchronize`.
    """
    from deepspeed.accelerator import get_accelerator

    waits: list[str] = []

    def noted(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if name != "tensor" or "device" in options:
                waits.append(f"{name} in {sys._getframe(1).f_code.co_name}")
            return original(*arguments, **options)

        return call

    watched = [(torch.Tensor, name) for name in ("tolist", "cpu", "numpy")]
    with ExitStack() as stack:
        for owner, name in [*watched, (torch, "tensor"), (get_accelerator(), "synchronize")]:
            stack.enter_context(mock.patch.object(owner, name, noted(name, getattr(owner, name))))
        stack.enter_context(_Reads(waits))
        yield waits
