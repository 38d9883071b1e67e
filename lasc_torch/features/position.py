"""A descriptor's position as two more of its channels."""

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.bags import Bags
from lasc_torch.features.base import Features, Images
from lasc_torch.features.dense import DenseFeatures
from lasc_torch.storage.forms import SettingsForm


class WithPosition(Features):
    """Any extractor's descriptors, each with `weight * (x - 0.5)` and `weight * (y - 0.5)` appended.

    The dictionary then learns where things tend to lie, which does about as much for accuracy as a
    pyramid of eight cells, and leaves the code at the size of one.

    Args:
        features: The extractor.
        weight: How much the position counts. The default suits descriptors of unit length.

    Shape:
        - Output: The `Bags` of `features`, with two more channels.

    Example:
        >>> import lasc_torch as lt
        >>> WithPosition(lt.DenseSIFT())(torch.rand(2, 3, 64, 48))
        Bags(2 bags, 678 descriptors of 130 dimensions, cpu)
    """

    _form = SettingsForm()

    def __init__(self, features: Features, weight: float = 0.5) -> None:
        super().__init__()
        if not isinstance(features, Features):
            raise TypeError(f"features must be one of lasc_torch's Features objects; got {features!r:.60}")
        self.features = features
        self.weight = checks.positive("weight", weight)
        self.out_features = features.out_features + 2

    def prepare(self, images: Tensor) -> Tensor:
        return self.features.prepare(images)

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        values, xy = self.features.describe(images)
        return self._appended(values, xy.expand(values.shape[0], -1, -1)), xy

    def grids(self, height: int, width: int) -> list[tuple[int, int]] | None:
        return self.features.grids(height, width)

    def forward(self, images: Images) -> Bags:
        bags = self.features(images)
        xy = bags.xy
        assert xy is not None
        return bags.map(lambda values: self._appended(values, xy))

    def sample(self, images: Images, quota: int, generator: torch.Generator) -> Tensor:
        if isinstance(self.features, DenseFeatures) and self.features._takes_any_sizes:
            return self._appended(*self.features._sample_with_positions(images, quota, generator))
        return super().sample(images, quota, generator)

    def _appended(self, values: Tensor, xy: Tensor) -> Tensor:
        return torch.cat([values, self.weight * (xy - 0.5).to(values.dtype)], -1)

    def extra_repr(self) -> str:
        return f"weight={self.weight}"


def without_position(features: Features) -> Features:
    """The extractor that does the work."""
    return features.features if isinstance(features, WithPosition) else features
