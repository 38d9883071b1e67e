"""t-distributed stochastic neighbour embedding."""

from typing import Self

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.learning.estimator import Array, Seed, generator_from, like
from lasc_torch.reduction.base import Embedding
from lasc_torch.reduction.forces import Attraction, Repulsion
from lasc_torch.reduction.neighbors import affinities, nearest_rows, pin_known_rows
from lasc_torch.reduction.pca import PCA

_EXAGGERATED_STEPS = 250
_FIRST_SPREAD = 1e-4
_PLACING_PERPLEXITY = 5
_PLACING_STEPS = 100


class TSNE(Embedding):
    """Embed in 1, 2 or 3 dimensions so that neighbours stay neighbours.

    Affinities are Gaussian over each row's exact `3 * perplexity` nearest neighbours. Repulsion is
    by FFT interpolation in 1 and 2 dimensions; in 3 it is exact, in time that goes with N^2. The
    training rows are kept, for `transform`.

    Args:
        perplexity: The effective number of neighbours; capped at half the rows.
        learning_rate: On scikit-learn's scale. `"auto"` is N / 4 over the current exaggeration.
        max_iter: Steps in all. The first 250, or the first third if that is less, are exaggerated.
        init: `"pca"` or `"random"`.

    Attributes:
        embedding_: `(samples, n_components)`.
        kl_divergence_: The final cost.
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

    def fit(self, X: Array, y: Array = None) -> Self:
        checks.integer("n_components", self.n_components, 1, 3)
        checks.integer("max_iter", self.max_iter)
        checks.one_of("init", self.init, ("pca", "random"))
        for name in ("perplexity", "early_exaggeration", *["learning_rate"] * (self.learning_rate != "auto")):
            checks.positive(name, getattr(self, name))
        rows = self._matrix(X, fitting=True, least_rows=2)
        attraction, repulsion = self._attraction(rows), Repulsion()
        points = self._descend(self._start(rows), attraction, repulsion)
        total = repulsion(points)(points)[:, -1].sum() - len(points)
        self.kl_divergence_, self.n_iter_ = attraction.divergence(points, total), self.max_iter
        self.embedding_, self.training_rows_ = like(points, X), like(rows.clone(), X)
        return self

    def transform(self, X: Array) -> Array:
        """Place each new row by itself in the finished embedding, which does not move."""
        queries = self._matrix(X)
        rows, embedding = (self._learnt("training_rows_", queries), self._learnt("embedding_", queries))
        perplexity = min(_PLACING_PERPLEXITY, self.perplexity, len(rows) / 2)
        squared, neighbors = nearest_rows(queries, rows, min(len(rows), 3 * _PLACING_PERPLEXITY))
        heads = torch.arange(len(queries), device=queries.device).repeat_interleave(neighbors.shape[1])
        strengths = affinities(squared, perplexity).flatten()
        attraction = Attraction(heads, neighbors.flatten(), strengths, len(queries))
        field = Repulsion()(embedding, margin=5.0)
        points = embedding[neighbors[:, :5]].median(1).values
        for _ in range(_PLACING_STEPS):
            push = field(points)
            points -= 0.5 * (attraction(points, embedding) - push[:, :-1] / push[:, -1:])
        return like(pin_known_rows(points, queries, rows, neighbors[:, 0], embedding), X)

    def _attraction(self, rows: Tensor) -> Attraction:
        n, perplexity = len(rows), min(self.perplexity, len(rows) / 2)
        k = max(1, min(n - 1, int(3 * perplexity)))
        squared, neighbors = nearest_rows(rows, rows, k + 1)
        own = torch.arange(n, device=rows.device)[:, None]
        # Among duplicates a row need not be its own first neighbour.
        others = (neighbors == own).byte().argsort(dim=1, stable=True)[:, :k]
        strengths = affinities(squared.gather(1, others), perplexity).flatten() / (2 * n)
        neighbors = neighbors.gather(1, others)
        both_ways = torch.cat([own * n + neighbors, neighbors * n + own]).flatten()
        edges, which = both_ways.unique(return_inverse=True)
        strengths = strengths.new_zeros(len(edges)).index_add_(0, which, strengths.repeat(2))
        return Attraction(edges // n, edges % n, strengths, n)

    def _start(self, rows: Tensor) -> Tensor:
        shape = len(rows), self.n_components
        points = torch.randn(shape, generator=generator_from(self.random_state), device="cpu").to(rows)
        if self.init == "pca":
            count = min(self.n_components, *rows.shape)
            solver = "randomized" if min(rows.shape) > 512 else "auto"
            leading = PCA(count, svd_solver=solver, iterated_power=3).fit_transform(rows)
            if (spread := leading[:, 0].std()) > 0:
                points[:, :count] = leading / spread
        return points * _FIRST_SPREAD

    def _descend(self, points: Tensor, attraction: Attraction, repulsion: Repulsion) -> Tensor:
        n, early_steps = len(points), min(_EXAGGERATED_STEPS, self.max_iter // 3)
        velocity, gains = torch.zeros_like(points), torch.ones_like(points)
        # A hub is pulled many times as hard as the average point. At the common rate it would
        # oscillate, and shake its neighbours out of order.
        damping = (n * attraction.masses()).clamp_(min=1).reciprocal_()
        for step in range(self.max_iter):
            exaggeration = self.early_exaggeration if step < early_steps else 1
            rate = n / exaggeration if self.learning_rate == "auto" else 4 * float(self.learning_rate)
            push = repulsion(points)(points)
            total = (push[:, -1].sum() - n).clamp(min=1e-6)
            gradient = exaggeration * attraction(points, points) - push[:, :-1] / total
            gains = torch.where(gradient * velocity < 0, gains + 0.2, gains * 0.8).clamp_(min=0.01)
            velocity = 0.8 * velocity - rate * damping * gains * gradient
            # One point flung far away would stretch the grid for all.
            velocity.clamp_(-5, 5)
            points = points + velocity
            points -= points.mean(0)
            if step < early_steps:
                # Exaggeration can shrink the whole embedding without end, until float32 loses it.
                growth = (_FIRST_SPREAD / points.std().clamp(min=1e-12)).clamp(min=1)
                points, velocity = points * growth, velocity * growth
        return points
