"""Positions of descriptors that lie on a grid."""

import torch
from torch import Tensor


def grid_positions(ys: Tensor, xs: Tensor, height: int, width: int) -> Tensor:
    """`(x, y)` in [0, 1] of the centres of the pixels `ys` by `xs`, in row-major order."""
    y, x = torch.meshgrid((ys + 0.5) / height, (xs + 0.5) / width, indexing="ij")
    return torch.stack([x, y], 2).flatten(0, 1)


def map_positions(feature_map: Tensor) -> Tensor:
    """The position of every pixel of a `(B, D, H, W)` map, `(H * W, 2)`."""
    height, width = feature_map.shape[2:]
    ys, xs = (torch.arange(n, device=feature_map.device) for n in (height, width))
    return grid_positions(ys, xs, height, width)
