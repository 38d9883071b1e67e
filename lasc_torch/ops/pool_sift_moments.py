"""From pixels to LASC's sums in one step, for backends that gain by never writing the descriptors out.

It is a short cut, and torch has no form of its own: ask `has_pool_sift_moments` first, and otherwise
take `dense_sift`, `search_centers` and `pool_moments` in turn.
"""

from collections.abc import Sequence

from torch import Tensor

from lasc_torch.backends.packing import packed
from lasc_torch.backends.registry import Job, backend_for, choose
from lasc_torch.ops.pyramid import Pyramid

_OP = "pool_sift_moments"


def has_pool_sift_moments(centers: Tensor, backend: str) -> bool:
    """Whether a backend takes the short cut for a dictionary with this device and dtype."""
    return _OP in backend_for(Job(_OP, centers.device, centers.dtype), backend).entries


def pool_sift_moments(
    images: Tensor | Sequence[Tensor],
    bin_sizes: Sequence[int],
    stride: int,
    centers: Tensor,
    bases: Tensor,
    *,
    root: bool,
    scale: Tensor,
    k: int,
    pyramid: Pyramid,
    position: float = 0.0,
    likelihood: tuple[Tensor, Tensor, Tensor, int, float] | None = None,
    paired: Tensor | None = None,
    backend: str = "auto",
    precision: str = "float32",
) -> tuple[Tensor, ...]:
    """Describe images, and pool each descriptor in its k nearest subspaces. It has no gradient.

    Args:
        images: With `bin_sizes`, `stride` and `root`, as for `dense_sift`.
        centers: `(M, D)`, where D is 128, or 130 with a `position`.
        bases: `(M, D, p)`.
        scale: The weights are the softmax of `-scale |y - mu|^2` over the k nearest centres.
        pyramid: Its regions in each image are the segments.
        position: Unless it is 0, every descriptor, blank or not, gets two more channels:
            `position * (x - 0.5)` and `position * (y - 0.5)`.
        likelihood: A bias and a precision for each subspace, bases B, the length of a shortlist, and a
            discount. Of that many nearest centres the k win with the highest
            `bias - precision |y - mu|^2 + |B^T (y - mu)|^2`. Their weights are its softmax less the discount.
        paired: The bases for `pool_products`, `(M, D, d)`.

    Returns:
        The three sums of `pool_moments` and, if there are `paired` bases, that of `pool_products`.
    """
    run = choose(_OP, backend, centers)
    sift = (*packed(images), list(bin_sizes), stride, root, float(position))
    n_segments = len(images) * pyramid.n_regions
    return run(*sift, centers, bases, scale, k, likelihood, paired, *pyramid.cuts, n_segments, precision)
