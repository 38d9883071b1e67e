"""anomalib's PatchCore (Roth et al. 2022), with its own preprocessing, network, search, score and map."""

from collections.abc import Sequence
from pathlib import Path

import torch
from anomalib.data.utils import read_image
from anomalib.data.utils.tiler import Tiler
from anomalib.models import Patchcore
from anomalib.models.components.dimensionality_reduction import SparseRandomProjection
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from torch import Tensor

_SIDE = 256
_CANDIDATES = 2048
_ROWS_AT_ONCE = 1024


class PatchCore:
    """From a file to its score and its map.

    Args:
        network: A timm name.
        device: Where it runs.
        tiled_size: The images' height and width, to look at them whole with anomalib's `Tiler`. By default
            they are squeezed to 256 x 256.
    """

    def __init__(self, network: str, device: torch.device, tiled_size: tuple[int, int] | None = None) -> None:
        self.model = PatchcoreModel(["layer2", "layer3"], network).to(device).eval()
        self.model.tiler = Tiler(_SIDE, _SIDE) if tiled_size else None
        self.transform = Patchcore.configure_pre_processor(tiled_size or (_SIDE, _SIDE)).transform
        self.device = device

    @torch.no_grad()
    def bank(self, good: Sequence[Path], share: float) -> Tensor:
        """The greedy coreset, in anomalib's projection. A smaller one is its first rows."""
        # Only the outer module, which then gathers descriptors: the network's batch norms stay frozen.
        self.model.training = True
        points = torch.cat([self.model(self._pixels(path)) for path in good])
        self.model.training = False
        self.model.embedding_store.clear()
        projected = SparseRandomProjection(eps=0.9, random_state=0).fit(points).transform(points)
        return points[greedy_order(projected, int(share * len(points)))]

    @torch.no_grad()
    def __call__(self, bank: Tensor, path: Path) -> tuple[float, Tensor]:
        self.model.memory_bank = bank
        found = self.model(self._pixels(path))
        return float(found.pred_score), found.anomaly_map[0, 0]

    def _pixels(self, path: Path) -> Tensor:
        return self.transform(read_image(path, as_tensor=True).to(self.device))[None]


def greedy_order(points: Tensor, count: int, first: int = 0) -> Tensor:
    """The rows that anomalib's `KCenterGreedy` chooses, sooner: each is the farthest from all before it.

    Distances only fall as rows are chosen. So while one of the 2,048 farthest points is still farther
    than the others were, it is the farthest of all, and the others are brought up to date in one product.
    """
    chosen = [first]
    squares = _nearest(points, points[chosen])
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
        squares = torch.minimum(squares, _nearest(points, points[added]))
    return torch.tensor(chosen, device=points.device)


def _nearest(points: Tensor, bank: Tensor) -> Tensor:
    """Each point's squared distance to its nearest row of `bank`."""
    bank_squares = bank.square().sum(1)
    found = [
        torch.addmm(bank_squares, some, bank.T, alpha=-2).amin(1) for some in points.split(_ROWS_AT_ONCE)
    ]
    return (torch.cat(found) + points.square().sum(1)).clamp(min=0)
