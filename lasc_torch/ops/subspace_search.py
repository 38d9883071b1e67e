"""The k best affine subspaces of each descriptor, by likelihood or by residual.

With `z = U^T (y - mu)`, the likelihood score is `bias - |z|^2` (whitening is folded into `U`), and
the residual score, chosen by `bias=None`, is `|z|^2 - |y - mu|^2`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lasc_torch.ops.backend import choose, tile_rows
from lasc_torch.ops.center_search import center_scores
from lasc_torch.ops.project import project_on_all
from lasc_torch.ops.tiles import search_tiles

_SUBSPACES_PER_CHECKPOINT = 8


def search_subspaces(
    values: Tensor,
    centers: Tensor,
    bases: Tensor,
    bias: Tensor | None,
    k: int,
    with_total: bool,
    precision: str,
) -> tuple[Tensor, Tensor]:
    n_subspaces, _, p = bases.shape
    origin = centers.mean(0)
    centers = centers - origin
    projections = torch.cat([bases, -centers[:, None] @ bases], 1).mT.flatten(0, 1).contiguous()
    closeness = torch.cat([2 * centers, -centers.square().sum(1, keepdim=True)], 1)

    def score(tile: Tensor) -> Tensor:
        n_blocks, _, width = tile.shape
        step = min(n_subspaces, max(1, tile_rows(values, n_blocks * width) // p))
        lengths = tile.new_empty(n_blocks, n_subspaces, width)
        buffer = tile.new_empty(n_blocks, step * p, width)
        # A product for each block keeps every thread's coordinates in its own cache.
        for some, out in zip(projections.split(step * p), lengths.split(step, 1), strict=True):
            z = torch.bmm(some.expand(n_blocks, -1, -1), tile, out=buffer[:, : len(some)])
            torch.sum(z.square_().unflatten(1, (-1, p)), 2, out=out)
        if bias is None:
            return lengths.baddbmm_(closeness.expand(n_blocks, -1, -1), tile)
        return bias[:, None] - lengths

    _, indices, total, _ = search_tiles(values, origin, score, n_subspaces, k, with_total)
    return indices, total


@torch.library.custom_op("lasc_torch::search_subspaces", mutates_args=())
def search_subspaces_op(
    values: Tensor,
    centers: Tensor,
    bases: Tensor,
    bias: Tensor | None,
    k: int,
    with_total: bool,
    backend: str,
    precision: str,
) -> tuple[Tensor, Tensor]:
    search = choose(search_subspaces, backend, values, k=k, subspace_dim=bases.shape[2])
    return search(values, centers, bases, bias, k, with_total, precision)


@search_subspaces_op.register_fake
def _(values: Tensor, centers: Tensor, bases: Tensor, bias: Any, k: int, *_: Any) -> Any:
    n = values.shape[0]
    return values.new_empty(n, k, dtype=torch.int64), values.new_empty(n)


def subspace_scores(values: Tensor, centers: Tensor, bases: Tensor, bias: Tensor | None) -> Tensor:
    """Every descriptor's score in every subspace, `(N, M)`, through an `(N, M, p)` tensor."""
    lengths = project_on_all(values, centers, bases).square().sum(2)
    return lengths + center_scores(values, centers) if bias is None else bias - lengths


def nearest_subspaces(
    values: Tensor,
    centers: Tensor,
    bases: Tensor,
    bias: Tensor | None,
    k: int,
    *,
    with_total: bool = False,
    backend: str = "auto",
    precision: str = "float32",
) -> tuple[Tensor, Tensor]:
    """The winners `(N, k)`, best first, and if `with_total` the likelihoods' log-sum-exp."""
    if torch.compiler.is_exporting():
        scores = subspace_scores(values, centers, bases, bias)
        return scores.topk(k).indices, scores.logsumexp(1)
    with torch.no_grad():
        indices, total = search_subspaces_op(values, centers, bases, bias, k, with_total, backend, precision)
    needs_grad = torch.is_grad_enabled() and (values.requires_grad or bases.requires_grad)
    if with_total and needs_grad and bias is not None:
        groups = zip(*(t.split(_SUBSPACES_PER_CHECKPOINT) for t in (centers, bases, bias)), strict=True)
        parts = [checkpoint(subspace_scores, values, *g, use_reentrant=False) for g in groups]
        total = torch.cat(parts, 1).logsumexp(1)
    return indices, total
