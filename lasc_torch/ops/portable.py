"""The ops in operators that every runtime has, which is what `torch.export` and ONNX are given."""

import torch
from torch import Tensor

from lasc_torch.ops.rows import Rows


def center_scores(values: Tensor, centers: Tensor, scale: Tensor | float = 1.0) -> Tensor:
    """`-scale |y - mu|^2` for every descriptor and centre, `(N, M)`."""
    origin = centers.detach().mean(0)
    values = values - origin
    centers = centers - origin
    squares = values.square().sum(1, keepdim=True) + centers.square().sum(1)
    return (2 * values @ centers.T - squares) * scale


def project_on_all(values: Tensor, centers: Tensor, bases: Tensor) -> Tensor:
    """`U^T (y - mu)` in every subspace, `(N, M, p)`."""
    origin = centers.detach().mean(0)
    shifts = ((centers - origin)[:, None] @ bases).squeeze(1)
    flat = (values - origin) @ bases.transpose(0, 1).flatten(1)
    return flat.unflatten(1, shifts.shape) - shifts


def subspace_scores(values: Tensor, centers: Tensor, bases: Tensor, bias: Tensor | None) -> Tensor:
    """Every descriptor's score in every subspace, `(N, M)`, through an `(N, M, p)` tensor."""
    energies = project_on_all(values, centers, bases).square().sum(2)
    return energies + center_scores(values, centers) if bias is None else bias - energies


def project(values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor) -> Tensor:
    wanted = indices[:, :, None].expand(-1, -1, bases.shape[2])
    return project_on_all(values, centers, bases).gather(1, wanted)


def pool_equal_bags(rows: Rows, amounts: Tensor, features: Tensor) -> Tensor:
    """Each segment's sum of `amounts^T features`, `(segments, M, F)`, for bags of one length."""
    amounts = rows.weighted(amounts)
    n_entries = amounts.shape[1]
    if rows.n_regions > 1:
        amounts = (amounts[:, None] * _is_in_region(rows)[:, :, None]).flatten(1)
    by_bag = (rows.n_bags, rows.bag_length)
    sums = amounts.unflatten(0, by_bag).mT @ features.unflatten(0, by_bag)
    return sums.reshape(-1, n_entries, features.shape[1])


def pool_sparse(rows: Rows, indices: Tensor, amounts: Tensor, features: Tensor, n_entries: int) -> Tensor:
    dense = amounts.new_zeros(amounts.shape[0], n_entries).scatter(1, indices, amounts)
    return pool_equal_bags(rows, dense, features)


def pool_residuals(rows: Rows, indices: Tensor, amounts: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    origin = centers.detach().mean(0)
    sums = pool_sparse(rows, indices, amounts, rows.values - origin, len(centers))
    mass = pool_sparse(rows, indices, amounts, torch.ones_like(amounts[:, :1]), len(centers))
    return sums - mass * (centers - origin), mass


def pool_moments(
    rows: Rows, indices: Tensor, weights: Tensor, centers: Tensor, bases: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    z = project_on_all(rows.values, centers, bases)
    by_bag = (rows.n_bags, rows.bag_length)
    is_in_region = _is_in_region(rows).to(z.dtype).unflatten(0, by_bag)
    dense = weights.new_zeros(z.shape[:2]).scatter(1, indices, rows.weighted(weights))[:, :, None]

    def pooled(terms: Tensor) -> Tensor:
        return (is_in_region.mT @ terms.flatten(1).unflatten(0, by_bag)).reshape(-1, *terms.shape[1:])

    return pooled(dense * z), pooled(dense * z * z), pooled(dense)


def _is_in_region(rows: Rows) -> Tensor:
    """`(N, regions)`."""
    regions = torch.arange(rows.n_regions, device=rows.segments.device)
    return (rows.segments % rows.n_regions)[:, None] == regions
