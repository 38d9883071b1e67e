"""Float32 that stays float32, whatever autocast or TF32 setting the caller trains a network under.

Estimators take small differences of large products: a squared distance, a centred score, a gradient
near its zero. With the 11 significant bits of TF32 or half precision, such a difference can come out
with the wrong sign. Nothing here changes a global setting.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lasc_torch.backends.devices import float32_product_precision

_DEVICE_TYPES = ("cpu", "cuda")
_DROPPED_BITS = {"tf32": 13, "bf16": 16}
_PRODUCTS = (torch.matmul, torch.mm, torch.bmm, Tensor.matmul, Tensor.__matmul__)
_TILE_FLOATS = 2**25


def _dropped_bits(device: torch.device) -> int:
    """How many of a float32's bits the products on this device are allowed to ignore."""
    return _DROPPED_BITS.get(float32_product_precision(device), 0)


@contextmanager
def full_precision() -> Iterator[None]:
    """Within this, on this thread, float32 products keep their digits. It is also a decorator.

    Example:
        >>> with torch.autocast("cpu"), full_precision():
        ...     (torch.ones(2, 2) @ torch.ones(2, 2)).dtype
        torch.float32
    """
    with ExitStack() as stack:
        for device_type in _DEVICE_TYPES:
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        if any(_dropped_bits(torch.device(device_type)) for device_type in _DEVICE_TYPES):
            stack.enter_context(_SplitProducts())
        yield


class _SplitProducts(TorchFunctionMode):
    """Sends `@`, `addmm` and `addmm_` through `_split_product`."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _PRODUCTS and _would_round(args[0]) and not kwargs:
            return _split_product(*args)
        if func in (torch.addmm, Tensor.addmm_) and _would_round(args[0]) and kwargs.keys() <= {"alpha"}:
            total, left, right = args
            add = Tensor.add_ if func is Tensor.addmm_ else torch.add
            return add(total, _split_product(left, right), **kwargs)
        return func(*args, **kwargs)


def _would_round(factor: Tensor) -> bool:
    return factor.dtype == torch.float32 and _dropped_bits(factor.device) > 0


def _split_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` as three products of parts that lose next to nothing by being rounded."""
    inner_side = left.shape[-1]
    inner_axis_of_right = -2 if right.ndim > 1 else -1
    # The parts are copies, so a large factor is split a tile at a time.
    step = max(1, _TILE_FLOATS * inner_side // max(1, left.numel(), right.numel()))
    total: Any = 0
    for left_tile, right_tile in zip(
        left.split(step, -1), right.split(step, inner_axis_of_right), strict=True
    ):
        left_high = _leading_bits(left_tile)
        right_high = _leading_bits(right_tile)
        correction = (left_tile - left_high) @ right_tile + left_high @ (right_tile - right_high)
        total = total + (left_high @ right_high + correction)
    return total


def _leading_bits(values: Tensor) -> Tensor:
    """The nearest numbers that a product on their device takes without rounding."""
    dropped = _dropped_bits(values.device)
    bits = values.detach().view(torch.int32) + (1 << (dropped - 1))
    return (bits >> dropped << dropped).view(torch.float32)
