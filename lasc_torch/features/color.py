"""A dense colour descriptor."""

from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.backends import color_geometry
from lasc_torch.backends.registry import backend_names
from lasc_torch.features.base import Images
from lasc_torch.features.dense import DenseFeatures
from lasc_torch.ops.dense_color import dense_color

MAX_CELL_SIZE = 128


class DenseColor(DenseFeatures):
    """The mean and the spread of the colour in each of 4 x 4 neighbouring cells.

    Square cells tile an image from its top left corner, and a remainder is dropped. A cell has six numbers:
    the means, and then the population standard deviations, of the opponent channels `(R - G) / sqrt(2)`,
    `(R + G - 2 B) / sqrt(6)` and `0.5 (R + G + B) / sqrt(3)`. A grey image counts as R = G = B.

    A descriptor has the channels `(cell row * 4 + cell column) * 6 + number`, and is not normalised.
    Descriptors lie one cell apart, and a bag lists them in row-major order; an image of fewer than 4 cells
    along a side gives an empty bag. No gradient reaches the pixels.

    Args:
        cell_size: The side of a cell in pixels.
        backend: `"auto"`, `"cpu"`, `"triton"` or `"torch"`.

    Shape:
        - Input: `(B, 1|3, H, W)`, or a list of `(1|3, H, W)` of any sizes.
        - Output: `Bags` with `count(H, W)` descriptors of 96 numbers for each image.

    Example:
        >>> import torch
        >>> DenseColor()(torch.rand(2, 3, 64, 48))
        Bags(2 bags, 70 descriptors of 96 dimensions, cpu)
    """

    out_features = color_geometry.DESCRIPTOR_SIZE

    def __init__(self, cell_size: int = 6, *, backend: str = "auto") -> None:
        super().__init__()
        self.cell_size = checks.integer("cell_size", cell_size, 1, MAX_CELL_SIZE)
        self.backend = checks.one_of("backend", backend, backend_names())

    def grids(self, height: int, width: int) -> list[tuple[int, int]]:
        return [color_geometry.grid(height, width, self.cell_size)]

    def _run_op(self, images: Images, chosen: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return dense_color(images, self.cell_size, chosen=chosen, backend=self.backend)
