"""A code of the few descriptors that a dictionary explains worst, which sums over all would drown."""

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.registration import register
from lasc_torch._support.seeds import seeded
from lasc_torch.dictionary.kmeans import partition
from lasc_torch.dictionary.subspaces import local_pca
from lasc_torch.encoders.base import Encoder
from lasc_torch.ops.energies import energies

# In deviations above the median distance. Noise reaches the first in a bag of a few thousand.
_LEVELS = (4.0, 6.0, 9.0, 14.0, 22.0)
_STEEPNESS = 3.0
_FITTED_SHARE = 0.3
_MOST_MEASURED = 20_000
_ORDINARY_SHARE = 0.95
_SHRINKAGE = 8.0
_LEAST_SPREAD = 1e-3


@register
class Extremes(Encoder):
    """Count the descriptors that lie far from their nearest subspace, or in one that few use.

    Each descriptor has two distances, from the nearest centre and from that centre's subspace. The code
    holds the logarithms of how many exceed each of five levels, and of how many lie in each rare subspace.
    It is near zero for an ordinary bag of any length. Counts, unlike maxima, give every far one its part.

    Args:
        in_features: The descriptors' dimension, D.
        n_subspaces: The number of subspaces, M.
        subspace_dim: Their dimension, which is less than D.
        backend: As for `Encoder`.

    Shape:
        - Output: `(B, 10 + M)`.
    """

    def __init__(
        self, in_features: int, n_subspaces: int = 16, subspace_dim: int = 1, *, backend: str = "auto"
    ) -> None:
        super().__init__(in_features, n_subspaces, backend=backend)
        dim, size = self.in_features, self.size
        self.subspace_dim = checks.integer("subspace_dim", subspace_dim, 1, dim - 1)
        self.allocate(
            (1, 2 * len(_LEVELS) + 1),
            centers=(size, dim),
            bases=(size, dim, self.subspace_dim),
            medians=(size, 2),
            spreads=(size, 2),
            is_rare=(size,),
            levels=(len(_LEVELS),),
        )
        self.out_features = 2 * len(_LEVELS) + size

    def fit_dictionary(self, points: Tensor, seed: int, kmeans: str) -> None:
        # Descriptors lie nearer to a dictionary that was fitted on them. Most are kept from it, so that
        # training bags look like new ones.
        order = torch.randperm(len(points), generator=seeded(seed), device="cpu").to(points.device)
        n_fitted = max(self.size, round(_FITTED_SHARE * len(points)))
        fitted, others = points[order[:n_fitted]], points[order[n_fitted - 1 :][:_MOST_MEASURED]]
        # A few far points in one place would pull a centre toward them, and become a subspace's direction.
        centers, labels = partition(fitted, self.size, seed, kmeans)
        n_ordinary = max(self.size, round(_ORDINARY_SHARE * n_fitted))
        ordinary = fitted[(fitted - centers[labels]).norm(dim=1).argsort(stable=True)[:n_ordinary]]
        centers, labels = partition(ordinary, self.size, seed, kmeans)
        pca = local_pca(ordinary, labels, centers, self.subspace_dim, _SHRINKAGE, seed)
        self._part("centers").copy_(centers)
        self._part("bases").copy_(pca.bases)
        self._part("levels").copy_(points.new_tensor(_LEVELS))
        self._measure(others)

    def _measure(self, points: Tensor) -> None:
        """Note which entries are rare, and how far each one's points lie, by figures that few cannot move."""
        entries = self._entries(points)
        distances = self._distances(points, entries)
        counts = entries.bincount(minlength=self.size)
        self._part("is_rare").copy_(2 * self.size * counts < len(points))
        # In a Gaussian, these lie one deviation apart.
        shares = distances.new_tensor([0.5, 0.84])
        by_entry = distances[entries.argsort(stable=True)].split(counts.tolist())
        quantiles = torch.stack([(own if len(own) else distances).quantile(shares, 0) for own in by_entry])
        medians, spreads = quantiles[:, 0], quantiles[:, 1] - quantiles[:, 0]
        # Identical points, such as blank patches, have no spread.
        scale = points.std(correction=0).clamp(min=_LEAST_SPREAD)
        least = spreads[entries].mean(0).clamp(min=_LEAST_SPREAD * scale)
        self._part("medians").copy_(medians)
        self._part("spreads").copy_(spreads.maximum(least))

    def code_descriptors(self, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        entries = self._entries(descriptors)
        above_median = self._distances(descriptors, entries) - self._part("medians")[entries]
        excess = (above_median / self._part("spreads")[entries])[:, :, None] - self._part("levels")
        # The clamp keeps denormal numbers out of the sums.
        beyond = torch.sigmoid((_STEEPNESS * excess).clamp(min=-30))
        counts = torch.cat([beyond.flatten(1), self._part("is_rare")[entries, None]], 1)
        return entries[:, None], counts[:, None, None]

    def normalize(self, pooled: Tensor) -> Tensor:
        beyond, rare = pooled[:, 0, :, 0, :-1].sum(1), pooled[:, 0, :, 0, -1]
        return torch.cat([beyond.log1p() / 4, rare.log1p() / 2], 1)

    def _part(self, name: str) -> Tensor:
        return self.dictionary.get_buffer(name)

    def _entries(self, values: Tensor) -> Tensor:
        return self._nearest(values, self._part("centers"), 1)[1][:, 0]

    def _distances(self, values: Tensor, entries: Tensor) -> Tensor:
        """From the entries' centres and from their subspaces, `(N, 2)`."""
        centers, bases = self._part("centers"), self._part("bases")
        residuals = energies(values, entries[:, None], centers, bases, residual=True, **self._options)
        return torch.stack([(values - centers[entries]).norm(dim=1), residuals[:, 0].sqrt()], 1)
