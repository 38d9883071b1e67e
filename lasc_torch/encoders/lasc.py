"""Locality-constrained Affine Subspace Coding."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch.dictionary.base import mean_square_offset
from lasc_torch.dictionary.kmeans import assign
from lasc_torch.dictionary.subspaces import AffineSubspaces
from lasc_torch.encoders.base import ONE_CELL, Encoder, Levels
from lasc_torch.ops.energies import energies
from lasc_torch.ops.pool_moments import pool_moments
from lasc_torch.ops.project import project
from lasc_torch.ops.rows import Rows
from lasc_torch.ops.search_centers import search_centers
from lasc_torch.ops.search_subspaces import search_subspaces

PROXIMITIES = ("center", "likelihood", "residual")
WEIGHTINGS = ("posterior", "ridge")

# Smaller weights are rounding noise to any sum, and as denormals they would slow a CPU.
_LEAST_WEIGHT = 1e-20
_BETA_FLOATS = 2**33


class Winners(NamedTuple):
    """Each descriptor's k subspaces, best first. All three are `(N, k)`."""

    indices: Tensor
    scores: Tensor
    weights: Tensor


class LASC(Encoder):
    """Code each descriptor by its coordinates in its k nearest affine subspaces.

    With `z = U^T (y - mu)` and the subspace's variances `v`, the first order is `w z / sqrt(v)`
    and the second `w (z^2 / v - 1) / sqrt(2)`. `Encoder` describes the arguments not listed here.

    Args:
        n_subspaces: M.
        subspace_dim: p. The default is 32, or D if that is less.
        k: How many subspaces code a descriptor.
        proximity: What ranks subspaces: the distance to the `"center"`, the `"likelihood"` of z, or
            the `"residual"`. The last two cost p times the arithmetic.
        weighting: `"posterior"`, a softmax over the winners, or the paper's `"ridge"`.
        whiten: Divide the first order by each direction's deviation, not by their common one.
        orders: `(1,)`, `(2,)` or `(1, 2)`.
        sigma: The width of the `"center"` score. `"auto"` is a quarter of the RMS distance to the
            nearest centre. The attribute holds the value in use.
        beta: The factor in the `"residual"` score. `"auto"` is `1 / mean(e^2)`. Likewise.
        lam: The ridge weight's lambda.
        shortlist: Score only this many subspaces, those with the nearest centres.
        shrinkage: Each covariance is fitted as if this many more points came from the pooled one.
        refine: Rounds of k-subspaces after k-means.

    Example:
        >>> tokens = torch.randn(8, 100, 24)
        >>> LASC(24, n_subspaces=4, subspace_dim=6).fit(tokens)(tokens).shape
        torch.Size([8, 48])
    """

    dictionary: AffineSubspaces
    log_sigma: Tensor
    log_beta: Tensor
    samples_per_entry = 20_000

    def __init__(
        self,
        in_features: int,
        n_subspaces: int = 32,
        subspace_dim: int | None = None,
        k: int = 3,
        *,
        proximity: str = "center",
        weighting: str = "posterior",
        whiten: bool = True,
        orders: tuple[int, ...] = (1, 2),
        sigma: float | str = "auto",
        beta: float | str = "auto",
        lam: float = 1.0,
        shortlist: int | None = None,
        shrinkage: float = 8.0,
        refine: int = 0,
        pyramid: Levels = ONE_CELL,
        power: float = 1.0,
        block_norm: float = 1.0,
        trainable: bool = False,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        super().__init__(
            in_features, n_subspaces, pyramid=pyramid, power=power, block_norm=block_norm,
            trainable=trainable, backend=backend, precision=precision,
        )  # fmt: skip
        dim, self.n_subspaces = self.in_features, self.size
        p = checks.integer("subspace_dim", min(32, dim) if subspace_dim is None else subspace_dim)
        self.subspace_dim, self.k = p, checks.integer("k", k)
        self.proximity = checks.one_of("proximity", proximity, PROXIMITIES)
        self.weighting = checks.one_of("weighting", weighting, WEIGHTINGS)
        self.whiten = bool(checks.one_of("whiten", whiten, (False, True)))
        self.orders = checks.one_of("orders", tuple(orders), ((1,), (2,), (1, 2)))
        self.lam = checks.positive("lam", lam)
        self.shrinkage = checks.between("shrinkage", shrinkage, 0, 1e9)
        self.refine = checks.integer("refine", refine, 0, 1000)
        if self.k > self.size:
            raise ValueError(f"k={k} is more than n_subspaces={self.size}; lower k")
        if p > dim:
            raise ValueError(f"subspace_dim={p} is more than in_features={dim}; lower subspace_dim")
        if p == dim and (proximity == "residual" or refine):
            raise ValueError(f"residuals are all zero unless subspace_dim < in_features={dim}; lower it")
        self.shortlist = shortlist and checks.integer("shortlist", shortlist, self.k, self.size)
        self._widths = {
            name: value if value == "auto" else checks.positive(f"{name}, unless 'auto',", value)
            for name, value in (("sigma", sigma), ("beta", beta))
        }
        self._set_shape(len(self.orders), p, dim * p)
        self.dictionary = AffineSubspaces(dim, self.size, p, trainable)
        # Logarithms, as beta goes with the inverse fourth power of the descriptors' scale.
        for name, value in self._widths.items():
            start = 0.0 if isinstance(value, str) else math.log(value)
            self.register_buffer(f"log_{name}", torch.tensor(start))

    @property
    def sigma(self) -> Tensor:
        return self.log_sigma.double().exp()

    @property
    def beta(self) -> Tensor:
        return self.log_beta.double().exp()

    def settings(self) -> dict[str, Any]:
        return super().settings() | self._widths

    def search(self, descriptors: Tensor) -> Winners:
        """The top-k search for `(N, D)` descriptors: indices, scores and weights."""
        with self._computing(descriptors) as values:
            return self._search(values)

    def project(self, descriptors: Tensor, indices: Tensor | None = None) -> Tensor:
        """`z = U^T (y - mu)`, `(N, k, p)`, in the subspaces `indices`: by default the winners."""
        with self._computing(descriptors) as values:
            return self._project(values, self._chosen(values, indices))

    def residuals(self, descriptors: Tensor, indices: Tensor | None = None) -> Tensor:
        """The squared distance `e` of eq. 9, `(N, k)`, to the subspaces `indices` or the winners."""
        with self._computing(descriptors) as values:
            return self._residuals(values, self._chosen(values, indices))

    def sparse_codes(self, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 17 without its zeros: the winners `(N, k)` and their codes `(N, k, orders, p)`."""
        with self._computing(descriptors) as values:
            indices, _, weights = self._search(values)
            z, weights = self._project(values, indices), weights[:, :, None]
            variances = self._variances()[indices]
            return indices, self._standardize(weights * z, weights * z * z, weights, variances)

    def _pool(self, rows: Rows) -> Tensor:
        indices, _, weights = self._search(rows.values)
        first, second, mass = pool_moments(rows, indices, weights, *self._frames(), **self._options)
        return self._standardize(first, second, mass, self._variances())

    def _standardize(self, first: Tensor, second: Tensor, mass: Tensor, variances: Tensor) -> Tensor:
        blocks = []
        if 1 in self.orders:
            spread = variances if self.whiten else variances.mean(-1, keepdim=True)
            blocks.append(first * spread.rsqrt())
        if 2 in self.orders:
            blocks.append((second / variances - mass) * math.sqrt(0.5))
        return torch.stack(blocks, -2)

    def _search(self, values: Tensor) -> Winners:
        ridge = self.weighting == "ridge"
        if self.proximity == "center":
            scale = (-2 * self.log_sigma.to(values.dtype)).exp() / 2
            scores, indices, total = search_centers(
                values, self._frames()[0], self.k, scale, with_log_total=ridge, **self._options
            )
        else:
            scores, indices, total = self._search_subspaces(values, ridge)
        if not ridge:
            # Softmax is slow over a short last axis.
            weights = scores.T.contiguous().softmax(0).T
        elif self.proximity == "residual":
            weights = torch.sigmoid(scores - math.log(self.lam))
        else:
            weights = 1 / (1 + self.lam * (scores - total[:, None]).clamp(max=0).exp())
        return Winners(indices, scores, weights.masked_fill(weights < _LEAST_WEIGHT, 0))

    def _search_subspaces(self, values: Tensor, ridge: bool) -> tuple[Tensor, Tensor, Tensor]:
        (centers, bases), bias = self._frames(), None
        if self.proximity == "likelihood":
            log_variances = self.dictionary.log_variances.to(values.dtype)
            bases = bases * ((-log_variances / 2).exp() * math.sqrt(0.5))[:, None]
            bias = -log_variances.sum(1) / 2
        if self.shortlist:
            indices = self._nearest(values.detach(), centers.detach(), self.shortlist)[1]
        else:
            with_log_total = ridge and bias is not None
            indices, total = search_subspaces(
                values, centers, bases, bias, self.k, with_log_total=with_log_total, **self._options
            )
        # Scoring the few afresh, from y - mu, is more exact than the search, and differentiable.
        if bias is None:
            root_beta = (self.log_beta.to(values.dtype) / 2).exp()
            scores = -(root_beta * self._residuals(values, indices)).square()
        else:
            scores = bias[indices] - energies(
                values, indices, centers, bases, residual=False, **self._options
            )
        if self.shortlist:
            total = scores.logsumexp(1) if ridge else scores[:, 0]
        scores, places = scores.topk(self.k)
        return scores, indices.gather(1, places), total

    def _project(self, values: Tensor, indices: Tensor) -> Tensor:
        return project(values, indices, *self._frames(), **self._options)

    def _residuals(self, values: Tensor, indices: Tensor) -> Tensor:
        return energies(values, indices, *self._frames(), residual=True, **self._options)

    def _chosen(self, values: Tensor, indices: Tensor | None) -> Tensor:
        if indices is None:
            return self._search(values).indices
        if indices.ndim != 2 or len(indices) != len(values) or indices.is_floating_point():
            raise ValueError(f"indices must be integers of shape ({len(values)}, k)")
        if ((indices < 0) | (indices >= self.size)).any():
            raise ValueError(f"indices must lie from 0 to n_subspaces - 1 = {self.size - 1}")
        return indices.long()

    def _frames(self) -> tuple[Tensor, Tensor]:
        return self.dictionary.centers.to(self.dtype), self.dictionary.bases.to(self.dtype)

    def _variances(self) -> Tensor:
        return self.dictionary.log_variances.to(self.dtype).exp()

    def _floats_per_row(self) -> int:
        search = 0 if self.proximity == "center" else (self.shortlist or self.k) * 2 * self.subspace_dim
        return self.in_features + 20 * (self.shortlist or self.k) + search

    def _fit(self, points: Tensor, seed: int, kmeans_backend: str) -> None:
        self.dictionary.fit(points, seed, kmeans_backend, self.shrinkage, self.refine)
        centers, bases = self._frames()
        variance = mean_square_offset(points, assign(points, centers)[0], centers)
        if self._widths["sigma"] == "auto":
            self.log_sigma.copy_(((variance * self.in_features).sqrt() / 4).log())
        if self._widths["beta"] == "auto":
            sample = random_rows(points, max(4096, _BETA_FLOATS // bases.numel()), seeded(seed))
            nearest = search_subspaces(sample, centers, bases, None, 1)[0]
            squares = self._residuals(sample, nearest).double().square().mean()
            least = (1e-3 * variance) ** 2
            self.log_beta.copy_(-squares.clamp(min=least).log())
