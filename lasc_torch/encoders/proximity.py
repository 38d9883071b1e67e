"""Which subspaces code a descriptor in LASC, and with what weights."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.dictionary.subspace_mixture import SHORTLIST, SubspaceMixture
from lasc_torch.dictionary.subspaces import AffineSubspaces
from lasc_torch.encoders import likelihood
from lasc_torch.ops.energies import energies
from lasc_torch.ops.search_centers import search_centers
from lasc_torch.ops.search_subspaces import search_subspaces

PROXIMITIES = ("center", "likelihood", "residual", "mixture")
WEIGHTINGS = ("posterior", "ridge")

# Smaller weights are zero: they are rounding noise to any sum, and as denormals they would slow a CPU.
_LEAST_WEIGHT = 1e-20
_TOTAL_DISCOUNT = 0.06


class Winners(NamedTuple):
    """Each descriptor's k subspaces, best first. All three are `(N, k)`."""

    indices: Tensor
    scores: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Proximity:
    """The settings of a `LASC` that bear on its search, with the `options` that every op takes."""

    name: str
    weighting: str
    k: int
    shortlist: int | str | None
    lam: float
    log_sigma: Tensor
    log_beta: Tensor
    dictionary: AffineSubspaces
    options: dict[str, Any]

    @property
    def n_shortlisted(self) -> int | None:
        """How many subspaces are scored for each descriptor, or None if there is no shortlist."""
        size, dim, p = self.dictionary.bases.shape
        if isinstance(self.shortlist, int):
            return self.shortlist
        if self.name == "mixture":
            return min(size, max(SHORTLIST, 2 * self.k))
        if self.name == "likelihood" and self.shortlist:
            return likelihood.shortlist_length(size, dim, p, self.k)
        return None

    @property
    def discount(self) -> float:
        """What each of the mixture's weights loses, so that the many faint ones need not be pooled."""
        return _TOTAL_DISCOUNT / self.k

    def center_scale(self, dtype: torch.dtype) -> Tensor:
        """`1 / (2 sigma^2)`."""
        return (-2 * self.log_sigma.to(dtype)).exp() / 2

    def winners(self, values: Tensor) -> Winners:
        """Search for descriptors `(N, D)`."""
        # Only the ridge weights of eq. 11 and 15 need the log-sum-exp of all scores.
        with_log_total = self.weighting == "ridge" and self.name != "residual"
        if self.name == "center":
            centers = self.dictionary.centers.to(values.dtype)
            scale = self.center_scale(values.dtype)
            scores, indices, log_total = search_centers(
                values, centers, self.k, scale, with_log_total=with_log_total, **self.options
            )
        else:
            scores, candidates, of_all = self._candidates(values, with_log_total)
            if of_all is not None:
                log_total = of_all
            else:
                log_total = scores.logsumexp(1) if with_log_total else scores[:, 0]
            scores, places = scores.topk(self.k)
            indices = candidates.gather(1, places)
        return Winners(indices, scores, F.threshold(self._weights(scores, log_total), _LEAST_WEIGHT, 0))

    def _weights(self, scores: Tensor, log_total: Tensor) -> Tensor:
        if self.weighting == "posterior":
            # Softmax is slow over a short last axis.
            posteriors = scores.T.contiguous().softmax(0).T
            return (posteriors - self.discount).relu() if self.name == "mixture" else posteriors
        if self.name == "residual":
            return torch.sigmoid(scores - math.log(self.lam))
        posteriors = (scores - log_total[:, None]).clamp(max=0).exp()
        return 1 / (1 + self.lam * posteriors)

    def _candidates(self, values: Tensor, with_log_total: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        """The scores and the indices of k or more subspaces and, if all were scored, the log-sum-exp."""
        dictionary = self.dictionary
        count = self.n_shortlisted
        if isinstance(dictionary, SubspaceMixture):
            assert count is not None
            return *dictionary.scores(values, count, **self.options), None
        centers = dictionary.centers.to(values.dtype)
        bases = dictionary.bases.to(values.dtype)
        log_variances = dictionary.log_variances.to(values.dtype)
        bias = log_total = None
        if self.name == "likelihood":
            bases, bias = likelihood.as_energies(bases, log_variances)
        if count is None:
            candidates, log_total = search_subspaces(
                values, centers, bases, bias, self.k, with_log_total=with_log_total, **self.options
            )
        elif self.shortlist == "auto":
            candidates = likelihood.shortlist(values, centers, log_variances, count, self.options["backend"])
        else:
            candidates = search_centers(values.detach(), centers.detach(), count, **self.options).indices
        # Scoring the few afresh, from y - mu, is more exact than the search, and differentiable.
        energy = energies(values, candidates, centers, bases, residual=bias is None, **self.options)
        if bias is not None:
            return bias[candidates] - energy, candidates, log_total
        root_beta = (self.log_beta.to(values.dtype) / 2).exp()
        return -(root_beta * energy).square(), candidates, log_total
