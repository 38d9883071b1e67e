"""The Fisher vector's pooling, which is also the expectation step of a Gaussian mixture."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from lasc_torch.backends.mixture import StandardMixture
from lasc_torch.backends.registry import choose
from lasc_torch.backends.torch.pool_posteriors import posteriors_and_powers
from lasc_torch.ops.definition import custom_op, needs_gradient
from lasc_torch.ops.pool import pool_dense
from lasc_torch.ops.rows import Rows


def pool_posteriors(
    rows: Rows,
    means: Tensor,
    log_variances: Tensor,
    log_priors: Tensor,
    *,
    backend: str = "auto",
    precision: str = "float32",
) -> tuple[Tensor, Tensor, Tensor]:
    """Sum `q z`, `q z^2` and `q` for each segment and component of a diagonal Gaussian mixture.

    q is the component's posterior, taken as zero up to 1e-6, and `z = (y - mu) / sigma`. Where a
    gradient is needed, torch does it.

    Args:
        rows: The descriptors. Their own weights multiply q.
        means: `(M, D)`.
        log_variances: `(M, D)`.
        log_priors: `(M,)`, up to a constant.

    Returns:
        The three sums: `(segments, M, D)`, `(segments, M, D)` and `(segments, M, 1)`.

    Example:
        >>> rows = Rows(torch.tensor([[1.0], [3.0]]), None, torch.tensor([0, 0]), n_bags=1, n_regions=1)
        >>> pool_posteriors(rows, torch.zeros(1, 1), torch.zeros(1, 1), torch.zeros(1))
        (tensor([[[4.]]]), tensor([[[10.]]]), tensor([[[2.]]]))
    """
    parameters = (means, log_variances, log_priors)
    if not (needs_gradient(rows.values, rows.weights, *parameters) or torch.compiler.is_exporting()):
        return pool_posteriors_op(
            rows.values, *parameters, rows.weights, rows.segments, rows.n_segments, backend, precision
        )
    if not torch.compiler.is_compiling():
        # A named backend that cannot run is an error here too.
        choose("pool_posteriors", backend, rows.values)
    mixture = StandardMixture(*parameters)
    return mixture.moments(pool_dense(rows, partial(posteriors_and_powers, mixture), len(means)))


def _fake(*arguments: Any) -> tuple[Tensor, ...]:
    values, means, _, _, _, _, n_segments, _, _ = arguments
    n_components, dim = means.shape
    return tuple(values.new_empty(n_segments, n_components, width) for width in (dim, dim, 1))


@custom_op("pool_posteriors", _fake)
def pool_posteriors_op(
    values: Tensor,
    means: Tensor,
    log_variances: Tensor,
    log_priors: Tensor,
    weights: Tensor | None,
    segments: Tensor,
    n_segments: int,
    backend: str,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor]:
    run = choose("pool_posteriors", backend, values)
    return run(values, means, log_variances, log_priors, weights, segments, n_segments, precision)
