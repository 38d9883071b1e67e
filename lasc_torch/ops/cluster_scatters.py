"""The scatter of each cluster about its centre."""

from torch import Tensor

from lasc_torch.backends.registry import choose


def cluster_scatters(values: Tensor, labels: Tensor, centers: Tensor) -> Tensor:
    """Sum `(y - mu)(y - mu)^T` over each cluster. It has no gradient.

    Args:
        values: `(N, D)`.
        labels: Each one's cluster, `(N,)`, or M if it is to be left out.
        centers: `(M, D)`.

    Returns:
        The scatters in float64, `(M, D, D)`.

    Example:
        >>> import torch
        >>> cluster_scatters(torch.tensor([[1.0], [4.0], [9.0]]), torch.tensor([0, 0, 1]), torch.ones(1, 1))
        tensor([[[9.]]], dtype=torch.float64)
    """
    return choose("cluster_scatters", "auto", values)(values, labels, centers)
