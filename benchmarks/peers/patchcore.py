"""The detectors to beat, on descriptors. Each gives the distances `(B, N)` and a score for each image."""

import torch
from torch import Tensor

_PROJECTED_DIM = 128
_CANDIDATES = 2048
_TILE = 1024


def _nearest(points: Tensor, bank: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's squared distance to its nearest row of `bank`, and which row that is."""
    bank_squares = bank.square().sum(1)
    found = [torch.addmm(bank_squares, tile, bank.T, alpha=-2).min(1) for tile in points.split(_TILE)]
    squares = torch.cat([each.values for each in found]) + points.square().sum(1)
    return squares.clamp(min=0), torch.cat([each.indices for each in found])


def greedy_order(points: Tensor, count: int, first: int = 0) -> Tensor:
    """The rows of a greedy coreset: each is the farthest from all before it.

    Distances only fall as rows are chosen. So while one of the 2,048 farthest points is still farther
    than the others were, it is the farthest of all, and the others are brought up to date in one product.
    """
    chosen = [first]
    squares = _nearest(points, points[chosen])[0]
    while len(chosen) < count:
        best, rows = squares.topk(min(_CANDIDATES, len(points)))
        bound = float(best[-1])
        between = torch.cdist(points[rows], points[rows]).square()
        added = []
        while len(chosen) + len(added) < count and best.max() >= bound:
            place = int(best.argmax())
            added.append(int(rows[place]))
            best = torch.minimum(best, between[place])
            best[place] = -1
        chosen += added
        squares = torch.minimum(squares, _nearest(points, points[added])[0])
    return torch.tensor(chosen, device=points.device)


def coreset(points: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """PatchCore's memory bank, chosen in a random projection. A smaller bank is its first rows."""
    projection = torch.randn(points.shape[1], _PROJECTED_DIM, generator=generator).to(points)
    return points[greedy_order(points @ projection, round(share * len(points)))]


class PatchCore:
    """Roth et al. (2022): the distance to the nearest row of a bank, and their reweighted maximum."""

    def __init__(self, bank: Tensor, n_neighbors: int = 9) -> None:
        self.bank = bank
        self.n_neighbors = n_neighbors

    def __call__(self, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        squares, nearest = _nearest(descriptors.flatten(0, 1), self.bank)
        distances = squares.sqrt().view(descriptors.shape[:2])
        peaks, places = distances.max(1)
        images = torch.arange(len(descriptors), device=descriptors.device)
        matches = self.bank[nearest.view_as(distances)[images, places]]
        neighbors = torch.cdist(matches, self.bank).topk(self.n_neighbors, largest=False).indices
        to_neighbors = (descriptors[images, places][:, None] - self.bank[neighbors]).norm(dim=2)
        return distances, (1 - to_neighbors.softmax(1)[:, 0]) * peaks


class OneSubspace:
    """As SubspaceAD: the residual from one PCA, and the mean square of an image's highest hundredth."""

    def __init__(self, points: Tensor, dim: int = 128) -> None:
        self.mean = points.mean(0)
        self.basis = torch.linalg.eigh(points.T.cov().double()).eigenvectors[:, -dim:].float()

    def __call__(self, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        offsets = descriptors - self.mean
        squares = (offsets.square().sum(2) - (offsets @ self.basis).square().sum(2)).clamp(min=0)
        return squares.sqrt(), squares.topk(max(1, squares.shape[1] // 100)).values.mean(1)
