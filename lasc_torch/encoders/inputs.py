"""The forms that an encoder's input may take, and their way to `Rows` in pieces of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lasc_torch.bags import Bags, single_bags
from lasc_torch.ops.positions import map_positions
from lasc_torch.ops.pyramid import Pyramid
from lasc_torch.ops.rows import Rows

Input = Bags | Tensor | Sequence[Tensor]
PerRow = Tensor | Sequence[Tensor] | None


@dataclass
class Tokens:
    """Bags of one length: `values` `(B, N, D)`, `mask` and `weights` `(B, N)`, `xy` `(B, N, 2)`."""

    values: Tensor
    mask: Tensor | None
    xy: Tensor | None
    weights: Tensor | None

    def part(self, bags: slice, rows: slice) -> "Tokens":
        mask, xy, weights = (t if t is None else t[bags, rows] for t in (self.mask, self.xy, self.weights))
        return Tokens(self.values[bags, rows], mask, xy, weights)


Batch = Tokens | Bags | list[Bags]


def _tokens(x: Tensor, mask: Any, xy: Any, weights: Any) -> Tokens:
    if x.ndim == 4:
        xy = map_positions(x) if xy is None else xy
        mask, weights = (t.flatten(1) if t is not None and t.ndim == 3 else t for t in (mask, weights))
        x = x.flatten(2).mT
    if x.ndim != 3:
        raise ValueError(
            "a tensor must be tokens (B, N, D) or a feature map (B, D, H, W); "
            f"got shape {tuple(x.shape)}. For one (N, D) bag, pass [bag]."
        )
    if xy is not None and xy.ndim == 2:
        xy = xy.expand(x.shape[0], -1, -1)
    for name, tensor, tail in (("mask", mask, ()), ("xy", xy, (2,)), ("weights", weights, ())):
        if tensor is not None and tensor.shape != (*x.shape[:2], *tail):
            raise ValueError(f"{name} must have shape {(*x.shape[:2], *tail)}; got {tuple(tensor.shape)}")
    if mask is not None and mask.dtype != torch.bool:
        raise ValueError(f"mask must be bool, True for the tokens to keep; got {mask.dtype}")
    return Tokens(x, mask, xy, weights)


def as_batch(x: Input, mask: Tensor | None, xy: Any, weights: Any) -> Batch:
    if isinstance(x, Tensor):
        return _tokens(x, mask, xy, weights)
    if mask is not None:
        raise ValueError("mask goes with tokens or a feature map; leave rows out of a ragged bag")
    if isinstance(x, Bags):
        if xy is None and weights is None:
            return x
        xy, weights = x.xy if xy is None else xy, x.weights if weights is None else weights
        return Bags(x.values, x.offsets, xy, weights)
    if not isinstance(x, Sequence):
        raise TypeError(f"expected Bags, a tensor or a list of tensors; got {type(x).__name__}")
    return single_bags(x, xy, weights)


def _runs(lengths: list[int], most_rows: int, most_bags: int) -> Iterator[slice]:
    start = n_rows = 0
    for i, length in enumerate(lengths):
        if i > start and (n_rows + length > most_rows or i - start == most_bags):
            yield slice(start, i)
            start, n_rows = i, 0
        n_rows += length
    if lengths:
        yield slice(start, len(lengths))


def _spans(n_rows: int, most_rows: int) -> list[slice]:
    return [slice(start, start + most_rows) for start in range(0, max(1, n_rows), most_rows)]


def _cut(bag: Bags, rows: slice) -> Bags:
    xy, weights = (t if t is None else t[rows] for t in (bag.xy, bag.weights))
    return Bags(bag.values[rows], (0, len(bag.values[rows])), xy, weights)


def count_bags(batch: Batch) -> int:
    return len(batch.values if isinstance(batch, Tokens) else batch)


def pieces(batch: Batch, most_rows: int, most_bags: int) -> Iterator[tuple[slice, Sequence[Tokens | Bags]]]:
    """Runs of whole bags, each with its pieces: one, or several if the run is one long bag."""
    if isinstance(batch, Tokens):
        n_bags, length = batch.values.shape[:2]
        for run in _runs([length] * n_bags, most_rows, most_bags):
            yield run, [batch.part(run, rows) for rows in _spans(length, most_rows)]
        return
    lengths = batch.lengths if isinstance(batch, Bags) else [len(bag.values) for bag in batch]
    for run in _runs(lengths, most_rows, most_bags):
        bags = batch[run] if isinstance(batch, Bags) else Bags.cat(batch[run])
        spans = _spans(len(bags.values), most_rows)
        yield run, [bags] if len(spans) == 1 else [_cut(bags, rows) for rows in spans]


def as_rows(piece: Tokens | Bags, dtype: torch.dtype, pyramid: Pyramid | None) -> Rows:
    """Flatten a piece. Without a pyramid, positions are ignored and a bag is one region."""
    values, xy, weights = piece.values.to(dtype), piece.xy, piece.weights
    weights = weights if weights is None else weights.to(dtype)
    if isinstance(piece, Tokens):
        n_bags, length = values.shape[:2]
        bag_numbers = torch.arange(n_bags, device=values.device)[:, None].expand(-1, length).flatten()
        if piece.mask is not None:
            # Masked tokens may hold NaN, which a zero weight alone would not stop.
            values = values.where(piece.mask[:, :, None], 0)
            xy = xy if xy is None else xy.where(piece.mask[:, :, None], 0)
            weights = piece.mask.to(dtype) if weights is None else weights.where(piece.mask, 0)
        values = values.flatten(0, 1)
        xy, weights = (t if t is None else t.flatten(0, 1) for t in (xy, weights))
    else:
        n_bags, length = len(piece), None
        bag_numbers = torch.repeat_interleave(piece.offsets.diff(), output_size=len(values))
    if pyramid is None or pyramid.n_regions == 1:
        return Rows(values.contiguous(), weights, bag_numbers, n_bags, 1, length)
    if xy is None:
        raise ValueError(
            f"the pyramid {pyramid.levels} needs positions: pass xy=, Bags with xy, or a feature map"
        )
    if xy.is_cpu and not torch.compiler.is_compiling() and not ((xy - 0.5).abs() <= 0.5001).all():
        raise ValueError("positions must lie in [0, 1]: divide x by the width and y by the height")
    segments = bag_numbers * pyramid.n_regions + pyramid.regions(xy)
    return Rows(values.contiguous(), weights, segments, n_bags, pyramid.n_regions, length)
