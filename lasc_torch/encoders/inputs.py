"""The forms that an encoder's input may take, and their way to `Rows`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from lasc_torch.backends.devices import is_free_to_read
from lasc_torch.bags import Bags, as_tensor, in_the_plane, single_bags
from lasc_torch.ops.positions import map_positions
from lasc_torch.ops.pyramid import Pyramid
from lasc_torch.ops.rows import Rows

Input = Bags | Tensor | Sequence[Tensor]
"""`Bags`, tokens `(B, N, D)`, a feature map `(B, D, H, W)`, a nested tensor, or a list of `(N_i, D)`."""
PerRow = Tensor | Sequence[Tensor] | None
"""Something that each descriptor has, in the form of the input."""

_POSITION_SLACK = 1e-4


@dataclass
class Tokens:
    """Bags of one length: `values` `(B, N, D)`, `mask` and `weights` `(B, N)`, `xy` `(B, N, 2)`."""

    values: Tensor
    mask: Tensor | None
    xy: Tensor | None
    weights: Tensor | None

    def map(self, change: Callable[[Tensor], Tensor]) -> "Tokens":
        """These tokens, with `change` applied to each tensor that they have."""
        mask, xy, weights = (None if t is None else change(t) for t in (self.mask, self.xy, self.weights))
        return Tokens(change(self.values), mask, xy, weights)

    def part(self, bags: slice, rows: slice) -> "Tokens":
        return self.map(lambda tensor: tensor[bags, rows])


Batch = Tokens | Bags | list[Bags]
"""A checked input. A list holds one bag in each entry, and is joined only a piece at a time."""


def as_batch(x: Input, mask: Any = None, xy: Any = None, weights: Any = None, *, placed: bool) -> Batch:
    """Check the arguments of `Encoder.forward`. With `placed`, a feature map's pixels get positions."""
    if isinstance(x, Tensor) and not x.is_nested:
        return _as_tokens(x, mask, xy, weights, placed)
    if mask is not None:
        raise ValueError("mask goes with tokens or a feature map; leave rows out of a ragged bag")
    if isinstance(x, Tensor):
        x = Bags.from_nested(x)
        xy = None if xy is None else _rows_of(xy)
        weights = None if weights is None else _rows_of(weights)
    if isinstance(x, Bags):
        if xy is None and weights is None:
            return x
        offsets = [0, *accumulate(x.lengths)]
        return Bags(x.values, offsets, x.xy if xy is None else xy, x.weights if weights is None else weights)
    if not isinstance(x, Sequence):
        raise TypeError(
            f"expected Bags, a tensor or a list of tensors; got {type(x).__name__}. "
            "For NumPy in and out, use lt.BagEncoder."
        )
    return single_bags(x, xy, weights)


def dtype_of(x: Input) -> torch.dtype | None:
    """That of a checked input's descriptors, or None if it has none."""
    first = next(iter(x), None) if isinstance(x, Sequence) else x
    return getattr(first.values if isinstance(first, Bags) else first, "dtype", None)


def _rows_of(per_row: Any) -> Tensor:
    """The positions or weights that go with a nested tensor, bag after bag."""
    if isinstance(per_row, Tensor) and not per_row.is_nested:
        return per_row
    return torch.cat(per_row.unbind() if isinstance(per_row, Tensor) else per_row)


def _as_tokens(x: Tensor, mask: Any, xy: Any, weights: Any, placed: bool) -> Tokens:
    if x.ndim not in (3, 4):
        raise ValueError(
            "a tensor must be tokens (B, N, D) or a feature map (B, D, H, W); "
            f"got shape {tuple(x.shape)}. For one (N, D) bag, pass [bag]."
        )
    mask = None if mask is None else as_tensor(mask, "mask")
    xy = None if xy is None else as_tensor(xy, "xy")
    weights = None if weights is None else as_tensor(weights, "weights")
    if x.ndim == 4:
        if xy is None and placed:
            xy = map_positions(x)
        mask = _flattened_map("mask", mask, x)
        weights = _flattened_map("weights", weights, x)
        x = x.flatten(2).mT
    if xy is not None:
        xy = xy if xy.shape == (x.shape[1], 2) else in_the_plane(xy, x.shape[:2], x.shape[1:2])
        xy = xy.expand(x.shape[0], -1, -1) if xy.ndim == 2 else xy
    _require_shape("mask", mask, x.shape[:2])
    _require_shape("xy", xy, (*x.shape[:2], 2))
    _require_shape("weights", weights, x.shape[:2])
    return Tokens(x, None if mask is None else _as_bool(mask), xy, weights)


def _as_bool(mask: Tensor) -> Tensor:
    if mask.dtype == torch.bool:
        return mask
    # In an additive mask of floats, it is 0 that keeps.
    if mask.is_floating_point() or (is_free_to_read(mask) and ((mask < 0) | (mask > 1)).any()):
        raise ValueError(
            "mask must be bool, or the integers 0 and 1, with True or 1 for the tokens to keep; "
            f"got other numbers, in {mask.dtype}"
        )
    return mask != 0


def _flattened_map(name: str, per_pixel: Tensor | None, feature_map: Tensor) -> Tensor | None:
    if per_pixel is None or per_pixel.ndim != 3:
        return per_pixel
    _require_shape(name, per_pixel, (feature_map.shape[0], *feature_map.shape[2:]))
    return per_pixel.flatten(1)


def _require_shape(name: str, tensor: Tensor | None, shape: Sequence[int]) -> None:
    if tensor is not None and tensor.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {tuple(shape)}; got {tuple(tensor.shape)}")


def as_rows(piece: Tokens | Bags, dtype: torch.dtype, pyramid: Pyramid | None) -> Rows:
    """Flatten a piece. Without a pyramid, positions are ignored and a bag is one region."""
    flat: Tokens | Bags
    if isinstance(piece, Tokens):
        n_bags, bag_length = piece.values.shape[:2]
        flat = _mask_as_weights(piece).map(lambda tensor: tensor.flatten(0, 1))
        bag_numbers = _equal_bag_numbers(n_bags, bag_length, piece.values.device)
    else:
        n_bags = len(piece)
        flat = piece
        bag_numbers, bag_length = _ragged_bag_numbers(piece)
    values = flat.values.to(dtype).contiguous()
    weights = None if flat.weights is None else flat.weights.to(dtype)
    if pyramid is None or pyramid.n_regions == 1:
        return Rows(values, weights, bag_numbers, n_bags, 1, bag_length)
    segments = bag_numbers * pyramid.n_regions + pyramid.regions(_checked_positions(flat.xy, pyramid))
    return Rows(values, weights, segments, n_bags, pyramid.n_regions, bag_length)


def _mask_as_weights(tokens: Tokens) -> Tokens:
    if tokens.mask is None:
        return tokens
    # Masked tokens may hold NaN, which a zero weight alone would not stop.
    is_kept = tokens.mask[:, :, None]
    xy = None if tokens.xy is None else tokens.xy.where(is_kept, 0)
    weights = tokens.mask if tokens.weights is None else tokens.weights.where(tokens.mask, 0)
    return Tokens(tokens.values.where(is_kept, 0), None, xy, weights)


def _equal_bag_numbers(n_bags: int, bag_length: int, device: torch.device) -> Tensor:
    return torch.arange(n_bags, device=device)[:, None].expand(-1, bag_length).flatten().contiguous()


def _ragged_bag_numbers(bags: Bags) -> tuple[Tensor, Any]:
    """Each row's bag, and the length that all bags have, or None."""
    lengths = set(bags.lengths)
    if len(lengths) == 1:
        # This needs no offsets, which would be a copy from the host.
        bag_length = lengths.pop()
        return _equal_bag_numbers(len(bags), bag_length, bags.values.device), bag_length
    return torch.repeat_interleave(bags.offsets.diff(), output_size=len(bags.values)), None


def _checked_positions(xy: Tensor | None, pyramid: Pyramid) -> Tensor:
    if xy is None:
        raise ValueError(
            f"the pyramid {pyramid.levels} needs positions: pass xy=, Bags with xy, or a feature map"
        )
    if is_free_to_read(xy) and len(xy) > 0:
        least, largest = xy.detach().aminmax()
        if not -_POSITION_SLACK <= float(least) <= float(largest) <= 1 + _POSITION_SLACK:
            raise ValueError("positions must lie in [0, 1]: divide x by the width and y by the height")
    return xy
