"""The start of k-means."""

from torch import Tensor

from lasc_torch.backends.registry import choose


def spread_centers(points: Tensor, draws: Tensor) -> Tensor:
    """Greedy k-means++: each centre is the best of a few points, drawn by their squared distances.

    Args:
        points: About their mean, `(N, D)`.
        draws: For each centre, a float64 in [0, 1) for each of its candidates, `(M, candidates)`.

    Returns:
        The rows of the chosen points, `(M,)`.

    Example:
        >>> import torch
        >>> spread_centers(torch.tensor([[-5.0], [-4.0], [9.0]]), torch.tensor([[0.1], [0.5]]).double())
        tensor([0, 2])
    """
    return choose("spread_centers", "auto", points)(points, draws)
