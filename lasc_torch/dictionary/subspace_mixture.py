"""Affine subspaces that are a mixture of probabilistic PCAs, for `proximity="mixture"`."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch.dictionary.base import VARIANCE_FLOOR
from lasc_torch.dictionary.kmeans import cluster_means
from lasc_torch.dictionary.mixture import GaussianMixture
from lasc_torch.dictionary.subspaces import AffineSubspaces, LocalPCA
from lasc_torch.ops import scatter
from lasc_torch.ops.eigen import principal_axes
from lasc_torch.ops.energies import energies
from lasc_torch.ops.search_affine import search_affine
from lasc_torch.ops.search_centers import search_centers

SHORTLIST = 7
"""How many of the nearest centres' subspaces are scored, unless the user says otherwise."""

_POINTS_FOR_A_GAUSSIAN = 2_000
_POINTS_FOR_THE_AXES = 2**17
_EM_STEPS = 30
_WINNERS_IN_FITTING = 3
_ROWS_AT_ONCE = 2**16
# The root of this is differentiable, where that of zero is not.
_LEAST_EXCESS = 1e-6


class Likelihood(NamedTuple):
    """A subspace scores `bias - precision |y - mu|^2 + |B^T (y - mu)|^2`."""

    bias: Tensor
    """`(M,)`."""
    precisions: Tensor
    """`(M,)`."""
    bases: Tensor
    """B, `(M, D, r)`."""


class SubspaceMixture(AffineSubspaces):
    """Each subspace is a Gaussian, with its own variances along its leading half and one for all the rest.

    Attributes:
        log_priors: `(M,)`.
        log_rest_variances: That one variance's logarithm, `(M,)`.
        turns: The rotations that bring each basis nearest to the data's own principal axes, `(M, p, p)`.
    """

    log_priors: Tensor
    log_rest_variances: Tensor
    turns: Tensor

    def __init__(self, dim: int, size: int, p: int, trainable: bool) -> None:
        super().__init__(
            dim, size, p, trainable, log_priors=(size,), log_rest_variances=(size,), turns=(size, p, p)
        )
        self.rank = p // 2
        # Log-likelihoods differ more with every dimension, and untempered they would leave one winner.
        self.temperature = max(1.0, math.sqrt(dim) / 4)

    def whitening(self, dtype: torch.dtype) -> Tensor:
        """The bases, with each direction divided by its deviation."""
        return self.bases.to(dtype) * (-self.log_variances.to(dtype) / 2).exp()[:, None]

    def likelihood(self, dtype: torch.dtype) -> Likelihood:
        """The log of the prior times the density, over the temperature."""
        log_inside = self.log_variances[:, : self.rank].to(dtype)
        log_rest = self.log_rest_variances.to(dtype)
        log_volumes = log_inside.sum(1) + (self.bases.shape[1] - self.rank) * log_rest
        precisions = (-log_rest).exp() / (2 * self.temperature)
        excess = (1 - (log_rest[:, None] - log_inside).exp()).clamp(min=_LEAST_EXCESS)
        return Likelihood(
            bias=(self.log_priors.to(dtype) - log_volumes / 2) / self.temperature,
            precisions=precisions,
            bases=self.bases[:, :, : self.rank].to(dtype) * (precisions[:, None] * excess).sqrt()[:, None],
        )

    def scores(self, values: Tensor, shortlist: int, **options: Any) -> tuple[Tensor, Tensor]:
        """The scores of the subspaces with the nearest centres, and their indices: both `(N, shortlist)`."""
        centers = self.centers.to(values.dtype)
        bias, precisions, bases = self.likelihood(values.dtype)
        nearness, candidates, _ = search_centers(values, centers, shortlist, **options)
        explained = energies(values, candidates, centers, bases, residual=False, **options)
        return bias[candidates] + precisions[candidates] * nearness + explained, candidates

    def fill(self, points: Tensor, labels: Tensor, centers: Tensor, shrinkage: float, seed: int) -> LocalPCA:
        pca = super().fill(points, labels, centers, shrinkage, seed)
        size, dim, p = self.bases.shape
        counts = labels.bincount(minlength=size) + 1
        self.log_priors.copy_((counts / counts.sum()).log())
        rest = (pca.total_variances - pca.variances[:, : self.rank].sum(1)) / (dim - self.rank)
        self.log_rest_variances.copy_(rest.clamp(min=VARIANCE_FLOOR * pca.mean_variance).log())
        _, axes = principal_axes(random_rows(points, _POINTS_FOR_THE_AXES, seeded(seed)), p)
        left, _, right = torch.linalg.svd(pca.bases.mT @ axes.double())
        self.turns.copy_(left @ right)
        return pca

    def _first_clusters(self, points: Tensor, seed: int, kmeans_backend: str) -> tuple[Tensor, Tensor]:
        """Those of a diagonal mixture on the top p global axes.

        Unlike k-means' they overlap, and differ in spread as well as in place.
        """
        size, _, p = self.bases.shape
        generator = seeded(seed)
        some = random_rows(points, _POINTS_FOR_A_GAUSSIAN * size, generator)
        mean, axes = (each.to(points) for each in principal_axes(some, p))
        reduced = torch.cat([(some[rows] - mean) @ axes for rows in scatter.spans(*some.shape)])
        spread = reduced.std(correction=0)
        unit = torch.where(spread > 0, spread, 1)
        gaussians = GaussianMixture(p, size, trainable=False).to(points)
        gaussians.fit(reduced / unit, seed, kmeans_backend, _EM_STEPS)

        means, log_variances, log_priors = gaussians.tensors(points.dtype)
        precisions = (-log_variances).exp()
        slopes = torch.cat([means * precisions, -precisions / 2], 1)
        intercepts = log_priors - (log_variances + means.square() * precisions).sum(1) / 2
        labels = []
        for tile in points.split(_ROWS_AT_ONCE):
            y = (tile - mean) @ (axes / unit)
            found = search_affine(
                torch.cat([y, y * y], 1), slopes, intercepts, min(size, _WINNERS_IN_FITTING)
            )
            labels.append(_drawn(*found, generator))
        all_labels = torch.cat(labels)
        return cluster_means(points, all_labels, mean + unit * means @ axes.T), all_labels

    def _next_clusters(self, points: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """A step of EM under the weights that encode."""
        shortlist = min(len(self.centers), SHORTLIST)
        tiles = points.split(_ROWS_AT_ONCE)
        labels = torch.cat([_drawn(*self.scores(tile, shortlist), generator) for tile in tiles])
        return cluster_means(points, labels, self.centers.to(points)), labels


def _drawn(scores: Tensor, indices: Tensor, generator: torch.Generator) -> Tensor:
    """One of each row's best entries, by the softmax of their scores.

    Clusters of such draws have the moments that soft weights would give, from a third of the arithmetic.
    """
    scores, places = scores.topk(min(scores.shape[1], _WINNERS_IN_FITTING))
    waits = torch.empty(scores.shape, dtype=torch.float32, device="cpu").exponential_(generator=generator)
    first_to_come = (scores - waits.to(scores).log()).argmax(1, keepdim=True)
    return indices.gather(1, places.gather(1, first_to_come))[:, 0]
