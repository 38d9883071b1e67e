"""The remedy for a dictionary in which classes have entries to themselves.

A code sums the descriptors' residuals about their entries. Where an entry was fitted on one class alone,
that class's residuals add up to nothing, and its codes are noise: the plainer the classes differ, the
worse they are told apart. Entries that were fitted on a noisy sample miss every class, each in its own way.
"""

import torch
from torch import Tensor

from lasc_torch._support.seeds import seeded
from lasc_torch.encoders.base import Encoder
from lasc_torch.learning.shards import Shards
from lasc_torch.svm.problems import Problems

_OWNING_SHARE = 0.9
_MOST_IN_OWN_ENTRIES = 0.5
_NOISE = 0.5


def classes_own_entries(encoder: Encoder, codes: Shards, problems: Problems) -> bool:
    """Whether two classes each have most of their codes in entries that next to no other class uses."""
    n_cells, width = encoder.spatial_pyramid.n_cells, encoder._entry_floats
    # An entry of one number is a count, and counts do not cancel.
    has_counts = width == 1 or getattr(encoder, "count_share", 0) > 0
    if has_counts or problems.multilabel or codes.shape[1] % (n_cells * width):
        return False
    norms = (torch.linalg.vector_norm(block.unflatten(1, (n_cells, -1, width)), dim=3) for block in codes)
    energies = torch.cat([each.square().sum(1) for each in norms])
    classes = torch.arange(len(problems.classes), device=energies.device)
    by_class = (problems.class_numbers == classes[:, None]).to(energies) @ energies
    shares = (by_class / by_class.sum(1, keepdim=True)).nan_to_num(0)
    in_own_entries = shares.where(shares > _OWNING_SHARE * shares.sum(0), 0).sum(1)
    return int((in_own_entries > _MOST_IN_OWN_ENTRIES).sum()) > 1


def blurred(points: Tensor, seed: int) -> Tensor:
    """Descriptors `(N, D)` with Gaussian noise of half of each column's deviation."""
    noise = torch.randn(points.shape, generator=seeded(seed), device="cpu").to(points)
    return noise.mul_(_NOISE * points.std(0)).add_(points)
