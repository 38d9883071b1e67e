"""t-distributed stochastic neighbour embedding."""

from typing import Self

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, fits_afresh, generator_from
from lasc_torch.learning.precision import full_precision
from lasc_torch.reduction.attraction import Attraction
from lasc_torch.reduction.base import Embedding
from lasc_torch.reduction.neighbors import affinities, nearest_rows, pin_known_rows
from lasc_torch.reduction.pca import PCA
from lasc_torch.reduction.repulsion import Repulsion

_EXAGGERATED_STEPS = 250
_FIRST_SPREAD = 1e-4
_MOMENTUM = 0.8
_LONGEST_STEP = 5
_PLACING_PERPLEXITY = 5
_PLACING_RATE = 0.5
_PLACING_MARGIN = 5.0
_PLACING_STEPS = 100


class TSNE(Embedding):
    """Embed in 1, 2 or 3 dimensions so that neighbours stay neighbours.

    Affinities are Gaussian over each row's exact `3 * perplexity` nearest neighbours. Repulsion is
    by FFT interpolation in 1 and 2 dimensions; in 3 it is exact, in time that goes with N^2. The
    training rows are kept, for `transform`.

    Args:
        n_components: The embedding's dimension.
        perplexity: The effective number of neighbours; capped at half the rows.
        early_exaggeration: The factor on the attraction in the first steps.
        learning_rate: On scikit-learn's scale. `"auto"` is N / 4 over the current exaggeration.
        max_iter: Steps in all. The first 250, or the first third if that is less, are exaggerated.
        init: The start, `"pca"` or `"random"`.
        device: Where to compute: by default on a tensor's own device, and on CUDA when present otherwise.
        random_state: Seeds the start.

    Attributes:
        embedding_: The training rows' places, `(samples, n_components)`.
        kl_divergence_: The final cost.

    Example:
        >>> TSNE(max_iter=50).fit_transform(torch.rand(30, 8)).shape
        torch.Size([30, 2])
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        max_iter: int = 750,
        init: str = "pca",
        device: Device = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.init = init
        self.device = device
        self.random_state = random_state

    @fits_afresh
    def fit(self, X: Array, y: Array = None) -> Self:
        """Embed the training rows.

        Args:
            X: `(samples, features)`.
            y: Not used.

        Returns:
            This estimator.
        """
        self._check_settings()
        rows = self._matrix(X, fitting=True, least_rows=2)
        attraction = self._attraction(rows)
        repulsion = Repulsion()
        points = self._descend(self._start(rows), attraction, repulsion)
        self.kl_divergence_ = attraction.divergence(points, _total_w(repulsion(points)(points)))
        self.n_iter_ = self.max_iter
        self.embedding_ = as_kind_of(points, X)
        self.training_rows_ = as_kind_of(rows.clone(), X)
        return self

    @full_precision()
    def transform(self, X: Array) -> Array:
        """Place each new row by itself in the finished embedding, which does not move.

        Args:
            X: `(samples, features)`.

        Returns:
            `(samples, n_components)`.
        """
        queries = self._matrix(X)
        rows = self._learnt("training_rows_", queries)
        embedding = self._learnt("embedding_", queries)
        perplexity = min(_PLACING_PERPLEXITY, self.perplexity, len(rows) / 2)
        squared, neighbors = nearest_rows(queries, rows, min(len(rows), 3 * _PLACING_PERPLEXITY))
        heads = torch.arange(len(queries), device=queries.device).repeat_interleave(neighbors.shape[1])
        strengths = affinities(squared, perplexity).flatten().to(queries.dtype)
        attraction = Attraction(heads, neighbors.flatten(), strengths, len(queries))
        field = Repulsion()(embedding, margin=_PLACING_MARGIN)

        points = embedding[neighbors[:, :_PLACING_PERPLEXITY]].median(1).values
        for _ in range(_PLACING_STEPS):
            sums = field(points)
            gradient = attraction(points, embedding) - sums[:, :-1] / sums[:, -1:]
            points -= _PLACING_RATE * gradient
        return as_kind_of(pin_known_rows(points, queries, rows, neighbors[:, 0], embedding), X)

    def _check_settings(self) -> None:
        checks.integer("n_components", self.n_components, 1, 3)
        checks.positive("perplexity", self.perplexity)
        checks.positive("early_exaggeration", self.early_exaggeration)
        if self.learning_rate != "auto":
            checks.positive("learning_rate", self.learning_rate)
        checks.integer("max_iter", self.max_iter)
        checks.one_of("init", self.init, ("pca", "random"))

    def _attraction(self, rows: Tensor) -> Attraction:
        """The symmetric graph of each row's nearest neighbours."""
        n_rows = len(rows)
        perplexity = min(self.perplexity, n_rows / 2)
        k = max(1, min(n_rows - 1, int(3 * perplexity)))
        squared, neighbors = nearest_rows(rows, rows, k + 1)
        heads = torch.arange(n_rows, device=rows.device)[:, None]
        # Among duplicates a row need not be its own first neighbour, so it is sorted to the end.
        others = (neighbors == heads).byte().argsort(dim=1, stable=True)[:, :k]
        tails = neighbors.gather(1, others)
        one_way = affinities(squared.gather(1, others), perplexity).flatten().to(rows.dtype) / (2 * n_rows)

        # An edge's key is `head * n_rows + tail`. Where both ends list it, the strengths add up.
        keys = torch.cat([heads * n_rows + tails, tails * n_rows + heads]).flatten()
        edges, edge_of_key = keys.unique(return_inverse=True)
        strengths = one_way.new_zeros(len(edges)).index_add_(0, edge_of_key, one_way.repeat(2))
        return Attraction(edges // n_rows, edges % n_rows, strengths, n_rows)

    def _start(self, rows: Tensor) -> Tensor:
        shape = len(rows), self.n_components
        points = torch.randn(shape, generator=generator_from(self.random_state), device="cpu").to(rows)
        if self.init == "pca":
            count = min(self.n_components, *rows.shape)
            solver = "randomized" if min(rows.shape) > 512 else "auto"
            leading = PCA(count, svd_solver=solver, iterated_power=3).fit_transform(rows).double()
            spread = leading[:, 0].std()
            if spread > 0:
                points[:, :count] = leading / spread
        return points * _FIRST_SPREAD

    def _descend(self, points: Tensor, attraction: Attraction, repulsion: Repulsion) -> Tensor:
        """Gradient descent with momentum, and a gain on each coordinate that grows while it keeps its way."""
        n_points = len(points)
        n_exaggerated = min(_EXAGGERATED_STEPS, self.max_iter // 3)
        velocity = torch.zeros_like(points)
        gains = torch.ones_like(points)
        # A hub is pulled many times as hard as the average point. At the common rate it would
        # oscillate, and shake its neighbours out of order.
        damping = (n_points * attraction.masses()).clamp_(min=1).reciprocal_()
        for step in range(self.max_iter):
            exaggeration = self.early_exaggeration if step < n_exaggerated else 1
            rate = n_points / exaggeration if self.learning_rate == "auto" else 4 * float(self.learning_rate)
            sums = repulsion(points)(points)
            gradient = exaggeration * attraction(points, points) - sums[:, :-1] / _total_w(sums)
            gains = torch.where(gradient * velocity < 0, gains + 0.2, gains * 0.8).clamp_(min=0.01)
            velocity = _MOMENTUM * velocity - rate * damping * gains * gradient
            # One point flung far away would stretch the grid for all.
            velocity.clamp_(-_LONGEST_STEP, _LONGEST_STEP)
            points = points + velocity
            points -= points.mean(0)
            if step < n_exaggerated:
                # Exaggeration can shrink the whole embedding without end, until float32 loses it.
                growth = (_FIRST_SPREAD / points.std().clamp(min=1e-12)).clamp(min=1)
                points *= growth
                velocity *= growth
        return points


def _total_w(sums: Tensor) -> Tensor:
    """The sum of w over all pairs, from the field at its own sources. Each point's w with itself is 1."""
    return (sums[:, -1].sum() - len(sums)).clamp(min=1e-6)
