"""Multidimensional scaling."""

from collections.abc import Iterator
from typing import Self

import torch
import torch.nn.functional as F
from sklearn.utils import Tags
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.backends.devices import tile_rows
from lasc_torch.learning.estimator import Array, Seed, generator_from, like
from lasc_torch.ops import scatter
from lasc_torch.ops.eigen import top_eigen, top_eigen_iteratively
from lasc_torch.reduction.base import Embedding
from lasc_torch.reduction.neighbors import as_left, as_right, pin_known_rows
from lasc_torch.reduction.pca import PCA

_CACHE_BYTES = 1_800_000_000
_MOST_DIRECT = 2000
_PLACING_STEPS = 30


def _distances(a: Tensor, b: Tensor) -> Tensor:
    squared = torch.addmm(b.square().sum(1), a, b.T, alpha=-2).add_(a.square().sum(1, keepdim=True))
    return squared.clamp_(min=torch.finfo(a.dtype).tiny).sqrt_()


class _Targets:
    """The tiles of the distance matrix on and above its diagonal, as many as fit kept in memory."""

    def __init__(self, rows: Tensor, given: bool) -> None:
        self.rows, self.given, self.mean = rows, given, scatter.column_means(rows).to(rows.dtype)
        side = 768 if rows.is_cpu else 8192
        self.spans = [slice(start, start + side) for start in range(0, len(rows), side)]
        self.kept: dict[tuple[int, int], Tensor] = {}
        # One block: tiles kept among short-lived ones would fragment the heap by half as much again.
        triangle = 0 if given else len(rows) * (len(rows) + min(side, len(rows))) // 2
        self.room = rows.new_empty(min(triangle, _CACHE_BYTES // rows.element_size()))

    def __iter__(self) -> Iterator[tuple[slice, slice, Tensor]]:
        for i, down in enumerate(self.spans):
            for j, across in enumerate(self.spans[i:], i):
                if self.given:
                    tile = self.rows[down, across]
                elif (i, j) in self.kept:
                    tile = self.kept[i, j]
                else:
                    tile = _distances(self.rows[down] - self.mean, self.rows[across] - self.mean)
                    tile = tile.fill_diagonal_(0) if i == j else tile
                    if (size := tile.numel()) <= len(self.room):
                        self.kept[i, j] = self.room[:size].view(tile.shape).copy_(tile)
                        self.room = self.room[size:]
                yield down, across, tile


def _floor(points: Tensor) -> float:
    """Squared distances below this are lost to rounding."""
    info = torch.finfo(points.dtype)
    return max(info.tiny, 4 * info.eps * float(points.square().sum(1).mean()))


def _guttman(targets: _Targets, points: Tensor) -> Tensor:
    """One step of SMACOF from centred `points`."""
    left, right, floor = as_left(points), as_right(points), _floor(points)
    charges = F.pad(points, (0, 1), value=1).T.contiguous()
    sums = torch.zeros_like(charges)
    for down, across, tile in targets:
        ratios = (left[down] @ right[across].T).clamp_(min=floor).rsqrt_().mul_(tile)
        sums[:, across] += charges[:, down] @ ratios
        if down != across:
            sums[:, down] += charges[:, across] @ ratios.T
    return (points * sums[-1:].T - sums[:-1].T) / len(points)


def _stress(targets: _Targets, points: Tensor) -> float:
    total = points.new_zeros((), dtype=torch.float64)
    for down, across, tile in targets:
        errors = _distances(points[down], points[across]).sub_(tile).square_()
        total += errors.fill_diagonal_(0).sum() / 2 if down == across else errors.sum()
    return float(total)


class MDS(Embedding):
    """Embed so that distances are kept. No N x N matrix is built beyond 1.8 GB of cached tiles.

    Args:
        method: `"smacof"` minimises stress; `"classical"` takes the leading eigenvectors, which on
            features is PCA.
        metric: `"euclidean"`, or `"precomputed"` if `X` holds distances: among the training rows
            for `fit`, and from new rows to those for `transform`.
        init: SMACOF's start, `"classical"` or `"random"`.
        eps: Stop once a step lowers stress by less than this share of the squared distances.

    Attributes:
        embedding_: `(samples, n_components)`.
        stress_: After SMACOF, the sum over pairs of the squared error in distance.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        method: str = "smacof",
        metric: str = "euclidean",
        init: str = "classical",
        max_iter: int = 300,
        eps: float = 1e-6,
        device: Device = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.metric = metric
        self.init = init
        self.max_iter = max_iter
        self.eps = eps
        self.device = device
        self.random_state = random_state

    def fit(self, X: Array, y: Array = None) -> Self:
        checks.one_of("method", self.method, ("smacof", "classical"))
        checks.one_of("init", self.init, ("classical", "random"))
        given = checks.one_of("metric", self.metric, ("euclidean", "precomputed")) == "precomputed"
        rows = self._matrix(X, fitting=True, least_rows=2)
        count = checks.integer("n_components", self.n_components, 1, len(rows))
        generator = generator_from(self.random_state)
        noise = torch.randn(len(rows), 2 * count + 16, generator=generator, device="cpu").to(rows)
        self.training_rows_, self.n_iter_ = None, 1
        points = (
            self._classical_on_distances(X, rows, noise) if given else self._classical_on_features(X, rows)
        )
        if self.method == "smacof":
            targets = _Targets(rows, given)
            points = self._smacof(
                targets, points if self.init == "classical" else noise[:, :count] * points.std()
            )
            self.stress_ = _stress(targets, points)
            del targets
            self.training_rows_ = None if given else like(rows.clone(), X)
        self.embedding_ = like(points, X)
        return self

    def transform(self, X: Array) -> Array:
        """Place each new row by its distances to the training rows, which do not move."""
        queries, given = self._matrix(X), self.metric == "precomputed"
        mean, projection = self._learnt("mean_", queries), self._learnt("projection_", queries)
        if self.method == "classical":
            return like(scatter.centered_product(queries.square() if given else queries, mean, projection), X)
        embedding, places = self._learnt("embedding_", queries), []
        rows = embedding if given else self._learnt("training_rows_", queries)
        centered, inverse = rows if given else rows - mean, torch.linalg.pinv(embedding, rtol=1e-4)
        for some in queries.split(max(64, tile_rows(queries, len(embedding)))):
            targets = some if given else _distances(some - mean, centered)
            closest, nearest = targets.min(1)
            points = _place(targets, embedding, inverse)
            if given:
                places.append(torch.where(closest[:, None] == 0, embedding[nearest], points))
            else:
                places.append(pin_known_rows(points, some, rows, nearest, embedding))
        return like(torch.cat(places), X)

    def _classical_on_features(self, X: Array, rows: Tensor) -> Tensor:
        pca = PCA(min(self.n_components, rows.shape[1]), random_state=self.random_state).fit(rows)
        projection = F.pad(pca.components_.T, (0, self.n_components - pca.n_components_))
        self.mean_, self.projection_ = like(pca.mean_, X), like(projection, X)
        return scatter.centered_product(rows, pca.mean_, projection)

    def _classical_on_distances(self, X: Array, distances: Tensor, noise: Tensor) -> Tensor:
        n = len(distances)
        if distances.shape != (n, n):
            raise ValueError(f"precomputed distances must be a square matrix; got {tuple(distances.shape)}")
        spans, slack = scatter.spans(n, n), 1e-3 * float(distances.max())
        if distances.min() < 0:
            raise ValueError("Negative values in data: precomputed distances cannot be below zero")
        if any((distances[rows] - distances[:, rows].T).abs().max() > slack for rows in spans):
            raise ValueError("precomputed distances must be symmetric")

        def multiply(basis: Tensor) -> Tensor:
            basis = basis - basis.mean(0)
            product = torch.cat([distances[rows].square() @ basis for rows in spans])
            return (product.mean(0) - product) / 2

        if n <= _MOST_DIRECT:
            values, vectors = top_eigen(multiply(torch.eye(n).to(distances)).double(), self.n_components)
        else:
            values, vectors = top_eigen_iteratively(multiply, noise, self.n_components, 12)
        roots = values.where(values > 10 * torch.finfo(distances.dtype).eps * values[0], 0).sqrt()
        # Gower's formula places a new row by its squared distances.
        mean = torch.cat([distances[rows].square().mean(1) for rows in spans])
        projection = vectors * (-0.5 / roots).where(roots > 0, 0)
        self.mean_, self.projection_ = like(mean, X), like(projection.to(mean.dtype), X)
        return (vectors * roots).to(mean.dtype)

    def _smacof(self, targets: _Targets, points: Tensor) -> Tensor:
        eps, before = checks.between("eps", self.eps), torch.inf
        for step in range(checks.integer("max_iter", self.max_iter)):
            self.n_iter_ = step + 1
            points = points - points.mean(0)
            moved = _guttman(targets, points)
            # Stress, less a constant and over N, follows from the step with no pass of its own.
            size = float(points.double().square().sum())
            stress, points = size - 2 * float((points.double() * moved).sum()), moved
            if abs(before - stress) <= eps * size:
                break
            before = stress
        return points

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags


def _place(targets: Tensor, embedding: Tensor, inverse: Tensor) -> Tensor:
    """Triangulate each row of distances in a fixed, centred embedding, then refine it by SMACOF."""
    excess = embedding.square().sum(1) - targets.square()
    points = (excess - excess.mean(1, keepdim=True)) @ inverse.T / 2
    right, floor = as_right(embedding), _floor(embedding)
    for _ in range(_PLACING_STEPS):
        ratios = (as_left(points) @ right.T).clamp_(min=floor).rsqrt_().mul_(targets)
        points = (points * ratios.sum(1, keepdim=True) - ratios @ embedding) / len(embedding)
    return points
