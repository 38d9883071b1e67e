"""Dense colour."""

from torch import Tensor

from lasc_torch.backends import color_geometry
from lasc_torch.backends.cpu import native
from lasc_torch.backends.cpu.memory import empty
from lasc_torch.backends.packing import as_shapes


def dense_color(
    pixels: Tensor, sizes: list[int], cell_size: int, chosen: Tensor | None
) -> tuple[Tensor, Tensor]:
    counts = [color_geometry.count_descriptors(shape, cell_size) for shape in as_shapes(sizes)]
    n_rows = sum(counts) if chosen is None else len(chosen)
    described = empty(n_rows, color_geometry.DESCRIPTOR_SIZE), empty(n_rows, 2)
    native.run("dense_color", pixels, sizes, cell_size, chosen, *described)
    return described
