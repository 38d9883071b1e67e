"""The k highest of many affine functions, found by the search for nearest centres."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.ops.search_centers import search_centers


@torch.no_grad()
def search_affine(
    values: Tensor, slopes: Tensor, intercepts: Tensor, k: int, *, backend: str = "auto"
) -> tuple[Tensor, Tensor]:
    """Rank `slope . y + intercept` for each row y. It has no gradient.

    Minus the squared distance from y to a centre c is `2 c . y - |c|^2`, but for a term of the row's own.
    So half of each slope is a centre, which is lifted along one more axis until its length gives the
    intercept.

    Args:
        values: `(N, D)`, in units that make them about 1.
        slopes: `(M, D)`.
        intercepts: `(M,)`.
        k: How many to find.

    Returns:
        Their scores less a constant for each row, and their indices. Both are `(N, k)`, best first.

    Example:
        >>> y_and_five = torch.tensor([[1.0], [0.0]]), torch.tensor([0.0, 5.0])
        >>> search_affine(torch.tensor([[1.0], [9.0]]), *y_and_five, 1)[1]
        tensor([[1],
                [0]])
    """
    # Rounding is least when the rows and the centres are about equally long.
    balance = slopes.norm(dim=1).max().clamp(min=1).sqrt()
    centers = slopes / (2 * balance)
    heights = intercepts + centers.square().sum(1)
    lifted = torch.cat([centers, (heights.max() - heights).sqrt()[:, None]], 1)
    found = search_centers(F.pad(values, (0, 1)).mul_(balance), lifted, k, backend=backend)
    return found.scores, found.indices
