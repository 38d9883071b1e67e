"""The presets' extractors: a network whose layers are joined for finding defects, and two side by side."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lasc_torch._support.registration import register
from lasc_torch.features.backbone import Backbone
from lasc_torch.features.base import Features
from lasc_torch.ops.positions import map_positions
from lasc_torch.storage.forms import SettingsForm


@register
class DefectBackbone(Backbone):
    """A transformer's layers are averaged, and any other network's joined on the middle one's grid.

    A coarser layer sees far enough as it is, and gets no window.

    Args:
        aspect: The height over the width at which every image is seen, in about the area of the square.
    """

    def __init__(self, *arguments: Any, aspect: float = 1.0, **settings: Any) -> None:
        self.aspect = aspect
        super().__init__(*arguments, **settings)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"aspect": self.aspect}

    def _shape_at(self, size: int, height: int, width: int) -> list[int]:
        if self.aspect == 1:
            return super()._shape_at(size, height, width)
        # In eighths of the side, which gives both presets' networks one grid.
        return [max(1, round(8 * self.aspect**power)) * size // 8 for power in (0.5, -0.5)]

    def _joined(self, maps: list[Tensor]) -> Tensor:
        if self.patch_size:
            return torch.stack(maps).mean(0)
        grid = maps[(len(maps) - 1) // 2].shape[2:]
        maps = [each if each.shape[2] < grid[0] else self._windowed(each) for each in maps]
        return torch.cat([_on_grid(each, grid) for each in maps], 1)


@register
class JoinedBackbones(Features):
    """Each place's descriptors from several networks of one size each, on the grid of the first."""

    _form = SettingsForm()

    def __init__(self, backbones: Sequence[Backbone]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(backbones)
        self.out_features = sum(each.out_features for each in backbones)

    @property
    def backbones(self) -> list[Backbone]:
        """The networks."""
        return [each for each in self.networks if isinstance(each, Backbone)]

    @property
    def sizes(self) -> tuple[int, ...]:
        """Those of the first."""
        return self.backbones[0].sizes

    def prepare(self, images: Tensor) -> Tensor:
        return self._largest.prepare(images)

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        first, *others = (each.feature_maps(images)[0] for each in self.backbones)
        joined = torch.cat([first, *(_on_grid(each, first.shape[2:]) for each in others)], 1)
        return joined.flatten(2).mT, map_positions(joined)

    def grids(self, height: int, width: int) -> list[tuple[int, int]] | None:
        return self.backbones[0].grids(height, width)

    def _prepared_by_shape(self, images: Sequence[Tensor]) -> list[tuple[list[int], Tensor]]:
        return self._largest._prepared_by_shape(images)

    @property
    def _largest(self) -> Backbone:
        return max(self.backbones, key=lambda each: each.sizes)

    def extra_repr(self) -> str:
        return ""


def _on_grid(feature_map: Tensor, grid: Any) -> Tensor:
    if feature_map.shape[2:] == grid:
        return feature_map
    if feature_map.shape[2:] == (2 * grid[0], 2 * grid[1]):
        return F.avg_pool2d(feature_map, 2)
    return F.interpolate(feature_map, tuple(grid), mode="bilinear")
