"""Dense SIFT at several scales."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.backends import sift_geometry
from lasc_torch.backends.registry import backend_names
from lasc_torch.features import kornia_sift
from lasc_torch.features.base import Images
from lasc_torch.features.dense import DenseFeatures
from lasc_torch.ops.dense_sift import dense_sift

MAX_BIN_SIZE = 128
MAX_SCALES = 32
MAX_STRIDE = 2**31 - 1
_DIRICHLET_OFFSET = 1e-3


class DenseSIFT(DenseFeatures):
    """Dense SIFT: by default VLFeat's PHOW descriptor, which the LASC paper used, as RootSIFT.

    A descriptor covers 4 x 4 cells and has the channels `(cell row * 4 + cell column) * 8 + angle`.
    It is zero where the image is flat. A bag lists them scale by scale, in row-major order; an image
    smaller than a descriptor gives an empty bag. No gradient reaches the pixels.

    Args:
        bin_sizes: The side of a cell in pixels, for each scale.
        stride: Pixels between descriptors.
        transform: `"root"` for RootSIFT, `"plain"` for unit-length SIFT, or `"dirichlet"` for
            Kobayashi's `log(h + 0.001)` of the L1-normalised histogram, centred and at unit length.
        descriptor: `"vlfeat"`, or `"kornia"` for kornia's stock descriptor, in its channel order.
        backend: `"auto"`, `"cpu"`, `"triton"`, `"torch"`, or `"kornia"`, which takes the gradient
            histograms from kornia. The others compute the same histograms, faster.

    Shape:
        - Input: `(B, 1|3, H, W)`, or a list of `(1|3, H, W)` of any sizes.
        - Output: `Bags` with `count(H, W)` descriptors of 128 numbers for each image.

    Example:
        >>> DenseSIFT()(torch.rand(2, 3, 64, 48))
        Bags(2 bags, 678 descriptors of 128 dimensions, cpu)
    """

    out_features = sift_geometry.DESCRIPTOR_SIZE

    def __init__(
        self,
        bin_sizes: Sequence[int] = (4, 6, 8, 10, 12),
        stride: int = 4,
        *,
        transform: str = "root",
        descriptor: str = "vlfeat",
        backend: str = "auto",
    ) -> None:
        super().__init__()
        checks.integer("the number of bin_sizes", len(bin_sizes), 1, MAX_SCALES)
        self.bin_sizes = tuple(checks.integer("a bin size", size, 1, MAX_BIN_SIZE) for size in bin_sizes)
        self.stride = checks.integer("stride", stride, 1, MAX_STRIDE)
        self.transform = checks.one_of("transform", transform, ("root", "plain", "dirichlet"))
        self.descriptor = checks.one_of("descriptor", descriptor, ("vlfeat", "kornia"))
        self.backend = checks.one_of("backend", backend, (*backend_names(), "kornia"))
        if descriptor == "kornia" and backend not in ("auto", "torch", "kornia"):
            raise ValueError(f"descriptor='kornia' has no form for backend={backend!r}; use backend='auto'")

    def grids(self, height: int, width: int) -> list[tuple[int, int]]:
        along = kornia_sift.count_along if self.descriptor == "kornia" else sift_geometry.count_along
        return [
            (along(height, size, self.stride), along(width, size, self.stride)) for size in self.bin_sizes
        ]

    @torch.no_grad()
    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self.descriptor != "kornia":
            return super().describe(images)
        values, xy = kornia_sift.stock_descriptors(images, self.bin_sizes, self.stride, self._is_root)
        return self._transformed(values), xy

    @property
    def _takes_any_sizes(self) -> bool:
        return "kornia" not in (self.descriptor, self.backend)

    @property
    def _is_root(self) -> bool:
        return self.transform != "plain"

    def _run_op(self, images: Images, chosen: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if self.backend == "kornia":
            values, xy = kornia_sift.vlfeat_descriptors(images, self.bin_sizes, self.stride, self._is_root)
        else:
            values, xy = dense_sift(
                images, self.bin_sizes, self.stride, root=self._is_root, chosen=chosen, backend=self.backend
            )
        return self._transformed(values), xy

    def _transformed(self, values: Tensor) -> Tensor:
        """From RootSIFT to the Dirichlet transform, in place, if that is asked for."""
        if self.transform == "dirichlet":
            values.square_().div_(_DIRICHLET_OFFSET).log1p_()
            values -= values.mean(-1, keepdim=True)
            values /= torch.linalg.vector_norm(values, dim=-1, keepdim=True).clamp_(min=1e-3)
        return values
