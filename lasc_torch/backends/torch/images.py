"""Describing packed images, as many at a time as have one shape and lie side by side."""

import math
from collections.abc import Callable
from itertools import groupby

from torch import Tensor

from lasc_torch.backends.packing import Shape, as_shapes, empty_descriptors


def describe_packed(
    pixels: Tensor,
    sizes: list[int],
    dim: int,
    count: Callable[[Shape], int],
    fill: Callable[[Tensor, Tensor, Tensor], None],
    chosen: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The descriptors `(N, dim)` of all images and their positions `(N, 2)`, or the chosen rows of both.

    Args:
        count: Gives the number n of an image's descriptors.
        fill: Takes images `(B, C, H, W)`, and writes their values `(B, n, dim)` and positions `(B, n, 2)`.
    """
    shapes = as_shapes(sizes)
    values, xy = empty_descriptors(pixels, sum(map(count, shapes)), dim)
    first_pixel = 0
    first_row = 0
    for shape, run in groupby(shapes):
        n_images = len(list(run))
        n_rows = n_images * count(shape)
        images = pixels.narrow(0, first_pixel, n_images * math.prod(shape)).view(n_images, *shape)
        if n_rows > 0:
            outputs = [
                each.narrow(0, first_row, n_rows).unflatten(0, (n_images, -1)) for each in (values, xy)
            ]
            fill(images, *outputs)
        first_pixel += images.numel()
        first_row += n_rows
    return (values, xy) if chosen is None else (values[chosen], xy[chosen])
