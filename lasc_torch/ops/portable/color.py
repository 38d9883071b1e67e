"""Dense colour as slices and means. `backends.color_geometry` says where its descriptors lie."""

from torch import Tensor

from lasc_torch.backends import color_geometry
from lasc_torch.backends.torch.dense_color import blocks, cell_statistics, positions


def dense_color(images: Tensor, cell_size: int) -> tuple[Tensor, Tensor]:
    """The descriptors `(B * N, 96)` and positions `(B * N, 2)` of a batch `(B, 1|3, H, W)`."""
    n_images, _, height, width = images.shape
    if 0 in color_geometry.grid(height, width, cell_size):
        raise ValueError(f"an image of {height} x {width} pixels is smaller than a descriptor; use a larger")
    values = blocks(cell_statistics(images, cell_size))
    xy = positions(height, width, cell_size, images.device)
    return values.flatten(0, 1), xy.repeat(n_images, 1)
