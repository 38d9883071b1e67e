"""The k nearest centres of each descriptor."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.grouping import group_by
from lasc_torch.ops.backend import choose
from lasc_torch.ops.pool import sum_runs
from lasc_torch.ops.tiles import search_tiles

Found = tuple[Tensor, Tensor, Tensor]


def search_centers(
    values: Tensor, centers: Tensor, scale: Tensor, k: int, with_total: bool, precision: str
) -> Found:
    # Expanding |y - mu|^2 cancels badly far from the origin, so move the origin into the data.
    origin = centers.mean(0)
    centers = centers - origin
    affine = torch.cat([2 * centers, -centers.square().sum(1, keepdim=True)], 1) * scale

    def score(tile: Tensor) -> Tensor:
        return torch.bmm(affine.expand(len(tile), -1, -1), tile)

    best, indices, total, norms = search_tiles(values, origin, score, len(centers), k, with_total)
    norms *= scale
    return best - norms[:, None], indices, total - norms if with_total else total


@torch.library.custom_op("lasc_torch::search_centers", mutates_args=())
def search_centers_op(
    values: Tensor, centers: Tensor, scale: Tensor, k: int, with_total: bool, backend: str, precision: str
) -> tuple[Tensor, Tensor, Tensor]:
    search = choose(search_centers, backend, values, k=k)
    return search(values, centers, scale, k, with_total, precision)


@search_centers_op.register_fake
def _(values: Tensor, centers: Tensor, scale: Tensor, k: int, *_: Any) -> Found:
    n = values.shape[0]
    return values.new_empty(n, k), values.new_empty(n, k, dtype=torch.int64), values.new_empty(n)


def center_scores(values: Tensor, centers: Tensor, scale: Tensor | float = 1.0) -> Tensor:
    """`-scale |y - mu|^2` for every descriptor and centre, `(N, M)`."""
    origin = centers.detach().mean(0)
    values, centers = values - origin, centers - origin
    lengths = values.square().sum(1, keepdim=True) + centers.square().sum(1)
    return (2 * values @ centers.T - lengths) * scale


def _save(ctx: Any, inputs: tuple[Any, ...], output: Found) -> None:
    values, centers, scale, _, ctx.with_total, _, _ = inputs
    ctx.save_for_backward(values, centers, scale, output[1])


def _pulls_of_winners(
    values: Tensor, centers: Tensor, indices: Tensor, pull: Tensor
) -> tuple[Tensor, Tensor]:
    """`P @ centers` and `P^T @ (values - centers)`, for the P that holds `pull` at `indices`."""
    order, bounds = group_by(indices, len(centers))
    runs = order // indices.shape[1], bounds[:-1], pull.flatten()[order]
    on_centers = sum_runs(values, *runs) - sum_runs(torch.ones_like(pull[:, :1]), *runs) * centers
    return F.embedding_bag(indices, centers, mode="sum", per_sample_weights=pull), on_centers


def _backward(ctx: Any, grad_best: Tensor, _: Tensor, grad_total: Tensor) -> tuple[Any, ...]:
    values, centers, scale, indices = ctx.saved_tensors
    pull = 2 * scale * grad_best
    if ctx.with_total:
        shares = center_scores(values, centers, scale).softmax(1)
        pull = (2 * scale * grad_total[:, None] * shares).scatter_add_(1, indices, pull)
        on_values, on_centers = pull @ centers, pull.T @ values - pull.sum(0)[:, None] * centers
    else:
        on_values, on_centers = _pulls_of_winners(values, centers, indices, pull)
    on_values.addcmul_(values, pull.sum(1, keepdim=True), value=-1)
    return on_values, on_centers, None, None, None, None, None


search_centers_op.register_autograd(_backward, setup_context=_save)


def nearest_centers(
    values: Tensor,
    centers: Tensor,
    k: int,
    scale: Tensor | None = None,
    *,
    with_total: bool = False,
    backend: str = "auto",
    precision: str = "float32",
) -> Found:
    """The k largest of `-scale |y - mu|^2`, best first, and their indices, both `(N, k)`.

    The third result is the log-sum-exp over all centres if `with_total`.
    """
    scale = centers.new_ones(()) if scale is None else scale
    if torch.compiler.is_exporting():
        scores = center_scores(values, centers, scale)
        best, indices = scores.topk(k)
        return best, indices, scores.logsumexp(1)
    found: Found = search_centers_op(values, centers, scale, k, with_total, backend, precision)
    return found
