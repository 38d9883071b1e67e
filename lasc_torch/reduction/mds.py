"""Multidimensional scaling."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from sklearn.utils import Tags
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.backends.devices import tile_rows
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, fits_afresh, generator_from
from lasc_torch.learning.precision import full_precision
from lasc_torch.ops.eigen import top_eigen, top_eigen_iteratively
from lasc_torch.ops.scatter import Centered, spans
from lasc_torch.reduction import smacof
from lasc_torch.reduction.base import Embedding
from lasc_torch.reduction.neighbors import distances, dtype_for_distances, pin_known_rows
from lasc_torch.reduction.pca import PCA

_MOST_DIRECT = 2000
_SUBSPACE_ITERATIONS = 12
_SPARE_DIRECTIONS = 16


class _Classical(NamedTuple):
    """A classical embedding. It places a row, or its squared distances, at `(row - mean) @ projection`."""

    points: Tensor
    mean: Tensor
    projection: Tensor


class MDS(Embedding):
    """Embed so that distances are kept. No N x N matrix is built beyond 1.8 GB of cached tiles.

    Args:
        n_components: The embedding's dimension.
        method: `"smacof"` minimises stress; `"classical"` takes the leading eigenvectors, which on
            features is PCA.
        metric: `"euclidean"`, or `"precomputed"` if `X` holds distances: among the training rows
            for `fit`, and from new rows to those for `transform`.
        init: SMACOF's start, `"classical"` or `"random"`.
        max_iter: The most steps of SMACOF.
        eps: Stop once a step lowers stress by less than this share of the squared distances.
        device: Where to compute: by default on a tensor's own device, and on CUDA when present otherwise.
        random_state: Seeds the start.

    Attributes:
        embedding_: The training rows' places, `(samples, n_components)`.
        stress_: After SMACOF, the sum over pairs of the squared error in distance.

    Example:
        >>> table = [[0.0, 5.0, 7.0], [5.0, 0.0, 2.0], [7.0, 2.0, 0.0]]
        >>> MDS(1, metric="precomputed").fit_transform(table).round(2).ravel().tolist()
        [4.0, -1.0, -3.0]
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

    @fits_afresh
    def fit(self, X: Array, y: Array = None) -> Self:
        """Embed the training rows.

        Args:
            X: `(samples, features)`, or distances `(samples, samples)`.
            y: Not used.

        Returns:
            This estimator.
        """
        self._check_settings()
        given = self._matrix(X, fitting=True, least_rows=2)
        checks.integer("n_components", self.n_components, 1, len(given))
        rows = given.to(dtype_for_distances(given))
        noise_shape = len(rows), 2 * self.n_components + _SPARE_DIRECTIONS
        noise = torch.randn(noise_shape, generator=generator_from(self.random_state), device="cpu").to(rows)
        classical = self._of_distances(rows, noise) if self._precomputed else self._of_features(rows)

        points = classical.points
        self.n_iter_ = 1
        self.training_rows_ = None
        if self.method == "smacof":
            if self.init == "random":
                points = noise[:, : self.n_components] * points.std()
            points = self._smacof(rows, points)
            if not self._precomputed:
                self.training_rows_ = as_kind_of(given.clone(), X)
        self.embedding_ = as_kind_of(points.to(given.dtype), X)
        self.mean_ = as_kind_of(classical.mean, X)
        self.projection_ = as_kind_of(classical.projection, X)
        return self

    @full_precision()
    def transform(self, X: Array) -> Array:
        """Place each new row by its distances to the training rows, which do not move.

        Args:
            X: `(samples, features)`, or distances `(samples, training samples)`.

        Returns:
            `(samples, n_components)`.
        """
        given = self._matrix(X)
        # The projection is in the dtype that `fit` found these distances to need.
        queries = given.to(torch.promote_types(given.dtype, torch.as_tensor(self.projection_).dtype))
        if self.method == "classical":
            projected = queries.square() if self._precomputed else queries
            centered = Centered(projected, self._learnt("mean_", queries, torch.float64), queries.dtype)
            places = centered.times(self._learnt("projection_", queries))
        else:
            places = self._place(queries)
        return as_kind_of(places.to(given.dtype), X)

    @property
    def _precomputed(self) -> bool:
        return self.metric == "precomputed"

    def _check_settings(self) -> None:
        checks.one_of("method", self.method, ("smacof", "classical"))
        checks.one_of("metric", self.metric, ("euclidean", "precomputed"))
        checks.one_of("init", self.init, ("classical", "random"))
        checks.integer("max_iter", self.max_iter)
        checks.between("eps", self.eps)

    def _of_features(self, rows: Tensor) -> _Classical:
        pca = PCA(min(self.n_components, rows.shape[1]), random_state=self.random_state).fit(rows)
        padding = 0, self.n_components - pca.n_components_
        projection = F.pad(pca.components_.T, padding)
        return _Classical(Centered(rows, pca.mean_, rows.dtype).times(projection), pca.mean_, projection)

    def _of_distances(self, table: Tensor, noise: Tensor) -> _Classical:
        _check_distances(table)
        n_rows = len(table)
        strips = spans(n_rows, n_rows)

        def times_gram(basis: Tensor) -> Tensor:
            """The Gram matrix is minus half the squared distances, centred both ways."""
            basis = basis - basis.mean(0)
            product = torch.cat([table[strip].square() @ basis for strip in strips])
            return (product.mean(0) - product) / 2

        if n_rows <= _MOST_DIRECT:
            gram = times_gram(torch.eye(n_rows, dtype=table.dtype, device=table.device))
            values, vectors = top_eigen(gram.double(), self.n_components)
        else:
            values, vectors = top_eigen_iteratively(
                times_gram, noise, self.n_components, _SUBSPACE_ITERATIONS
            )
        is_real = values > 10 * torch.finfo(table.dtype).eps * values[0]
        lengths = values.where(is_real, 0).sqrt()
        # Gower's formula places a new row by its squared distances.
        mean = torch.cat([table[strip].square().mean(1) for strip in strips])
        projection = vectors * (-0.5 / lengths).where(is_real, 0)
        return _Classical((vectors * lengths).to(table.dtype), mean, projection.to(table.dtype))

    def _smacof(self, rows: Tensor, start: Tensor) -> Tensor:
        targets = smacof.Targets(rows, self._precomputed)
        points, self.n_iter_ = smacof.minimize_stress(targets, start, self.max_iter, self.eps)
        self.stress_ = smacof.stress(targets, points)
        return points

    def _place(self, queries: Tensor) -> Tensor:
        embedding = self._learnt("embedding_", queries)
        inverse = _pseudo_inverse(embedding)
        tiles = queries.split(max(64, tile_rows(queries, len(embedding))))
        places = []
        if self._precomputed:
            for targets in tiles:
                least, nearest = targets.min(1)
                points = smacof.place(targets, embedding, inverse)
                places.append(torch.where(least[:, None] == 0, embedding[nearest], points))
            return torch.cat(places)
        mean = self._learnt("mean_", queries)
        rows = self._learnt("training_rows_", queries)
        centered = rows - mean
        for tile in tiles:
            targets = distances(tile - mean, centered)
            points = smacof.place(targets, embedding, inverse)
            places.append(pin_known_rows(points, tile, rows, targets.argmin(1), embedding))
        return torch.cat(places)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.positive_only = self._precomputed
        return tags


def _pseudo_inverse(embedding: Tensor) -> Tensor:
    """It leaves out the axes that are too short to triangulate along."""
    return torch.linalg.pinv(embedding, rtol=1e-4 if embedding.dtype == torch.float32 else 1e-6)


def _check_distances(table: Tensor) -> None:
    n_rows = len(table)
    if table.shape != (n_rows, n_rows):
        raise ValueError(f"precomputed distances must be a square matrix; got {tuple(table.shape)}")
    if table.min() < 0:
        raise ValueError("Negative values in data: precomputed distances cannot be below zero")
    tolerance = 1e-3 * float(table.max())
    for strip in spans(n_rows, n_rows):
        if (table[strip] - table[:, strip].T).abs().max() > tolerance:
            raise ValueError("precomputed distances must be symmetric")
