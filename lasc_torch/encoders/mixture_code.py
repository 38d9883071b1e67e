"""The second order of `proximity="mixture"`: where its numbers lie in a code, and how much each part counts.

Squares vary little from cell to cell, so the room of all cells but the first goes to the products of
pairs of coordinates. Both are summed over the whole bag. For one subspace, in four cells:

    cell            0          1          2          3
    first order     cell 0's   cell 1's   cell 2's   cell 3's
    second order    squares    products   products   products
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends.torch.normalize import SMALLEST_NORM
from lasc_torch.ops.normalize import normalize_code

_FIRST_ORDER_SHARE = 0.32
_SQUARES_SHARE = 0.2
_PRODUCTS_SHARE = 0.48


def n_paired(n_cells: int, p: int) -> int:
    """How many of the p leading coordinates are paired: enough to fill the cells, rounded up to eights.

    Example:
        >>> n_paired(8, 64), n_paired(1, 64)
        (32, 0)
    """
    n_products = (n_cells - 1) * p
    return next((d for d in range(0, p, 8) if math.comb(d, 2) >= n_products), p)


def second_order(squares: Tensor, products: Tensor, n_cells: int) -> Tensor:
    """Lay out the bags' squares, `(B, M, p)`, and their products, `(B, M, d, d)`, as `(B, cells, M, p)`.

    Where there are too many products, those of the first few coordinates are left out, as they say
    the least. Where there are too few, zeros follow.
    """
    d = products.shape[2]
    p = squares.shape[2]
    room = (n_cells - 1) * p
    below_the_diagonal = torch.cat([products[:, :, row, :row] for row in range(1, d)], 2)[:, :, -room:]
    kept = F.pad(below_the_diagonal, (0, room - below_the_diagonal.shape[2]))
    return torch.cat([squares[:, None], kept.unflatten(2, (n_cells - 1, p)).transpose(1, 2)], 1)


def normalize_with_products(pooled: Tensor, power: float, block_norm: float, backend: str) -> Tensor:
    """`normalize_code` of the first order, the squares and the products, each for itself and at its share.

    `pooled` is `(B, cells, M, orders, p)`, and its last order is the second.
    """

    def part(sums: Tensor, share: float) -> Tensor:
        return normalize_code(sums, power, block_norm, backend).view(sums.shape) * math.sqrt(share)

    second = pooled[:, :, :, -1:]
    code = torch.cat([part(second[:, :1], _SQUARES_SHARE), part(second[:, 1:], _PRODUCTS_SHARE)], 1)
    if pooled.shape[3] == 2:
        code = torch.cat([part(pooled[:, :, :, :1], _FIRST_ORDER_SHARE), code], 3)
    return F.normalize(code.flatten(1), eps=SMALLEST_NORM)
