"""Defining custom ops, which keep the choice of backend out of traced code."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("lasc_torch", "FRAGMENT")


def custom_op(name: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make a function the op `lasc_torch::name`. `fake` gives empty outputs of the right shapes.

    Unlike `torch.library.custom_op`, its first call does not spend a second on importing the compiler.
    """

    def define(function: Callable[..., Any]) -> Any:
        _LIBRARY.define(torch.library.infer_schema(function, mutates_args=(), op_name=name))
        _LIBRARY.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"lasc_torch::{name}", fake, lib=_LIBRARY)
        return getattr(torch.ops.lasc_torch, name).default

    return define


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)
