"""The k nearest centres, by one matrix product for each tile of descriptors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends.grouping import sum_by_key
from lasc_torch.backends.torch.tiles import best_of_each_row


def search_centers(
    values: Tensor, centers: Tensor, scale: Tensor, k: int, with_log_total: bool, precision: str
) -> tuple[Tensor, Tensor, Tensor]:
    # Expanding |y - mu|^2 cancels badly far from the origin, so move the origin into the data.
    origin = centers.mean(0)
    centers = centers - origin
    slopes = 2 * scale * centers.T
    intercepts = -scale * centers.square().sum(1)

    def score(tile: Tensor) -> Tensor:
        tile = tile - origin
        own_term = scale * torch.linalg.vector_norm(tile, dim=1, keepdim=True).square_()
        return torch.addmm(intercepts, tile, slopes).sub_(own_term)

    return best_of_each_row(values, score, max(centers.shape), k, with_log_total)


def search_centers_backward(
    grad_distances: Tensor, values: Tensor, indices: Tensor, centers: Tensor
) -> tuple[Tensor, Tensor]:
    amounts = 2 * grad_distances
    origin = centers.mean(0)
    values = values - origin
    centers = centers - origin
    masses = sum_by_key(torch.ones_like(amounts[:, :1]), indices, amounts, len(centers))
    grad_centers = masses * centers - sum_by_key(values, indices, amounts, len(centers))
    mixed_centers = F.embedding_bag(indices, centers, mode="sum", per_sample_weights=amounts)
    grad_values = values.mul_(amounts.sum(1, keepdim=True)).sub_(mixed_centers)
    return grad_values, grad_centers
