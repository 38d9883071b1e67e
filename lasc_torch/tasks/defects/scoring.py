"""From descriptors to a score: how each place looks, and whether it lies where such places do."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self

import torch.nn.functional as F
from torch import Tensor, nn

from lasc_torch._support.registration import register
from lasc_torch._support.settings import settings_of
from lasc_torch.bags import Bags
from lasc_torch.encoders.lasc import LASC
from lasc_torch.storage.forms import SettingsForm
from lasc_torch.tasks.defects.layout import Layout, cell_means
from lasc_torch.tasks.defects.maps import spread, spread_grid, with_peaks, within

_CELLS_FOR_A_HOT_ONE = 64
_LAYOUT_SHARE = 0.25
# A missing part leaves every place ordinary, so the layout is a score by itself too, at this discount.
_LAYOUT_ALONE = 0.75
# A map shows it in full from this multiple of the places' score, and below that it fades by this power.
_LEAD_TO_BE_SHOWN = 2
_FADING = 4


class Described(NamedTuple):
    """Images with equally many descriptors."""

    values: Tensor
    """`(B, N, D)`."""
    xy: Tensor
    """`(B or 1, N, 2)`."""
    grids: Sequence[tuple[int, int]] | None


def in_blocks(bags: Bags) -> Iterator[Described]:
    """The bags in order, with neighbours of one shape together."""
    assert bags.xy is not None
    start = 0
    for (length, grids), run in groupby(zip(bags.lengths, bags.grids or [None] * len(bags), strict=True)):
        count = len(list(run))
        rows = slice(start, start := start + count * length)
        values, xy = (each[rows].unflatten(0, (count, length)) for each in (bags.values, bags.xy))
        yield Described(values, xy, grids)


@register
class Scoring(nn.Module):
    """Given the dictionary, from `Described` images to coarse maps `(B, h, w)` whose peaks are their scores.

    Args:
        blur: That of the distances, in the descriptors' steps.
        n_hottest: The places' score is the mean of the peak and of the mean of up to so many cells.
        square: Make square maps, whatever the descriptors' grid.
        region: Booleans `(h, w)`. Nothing else has heat.
        layout: The good parts' layout, if there were enough of them.
        usual: The places' score of a usual good part, to which the layout's distances are scaled.
        additions: More subspaces, for what `partial_fit` has taken in.
    """

    _form = SettingsForm()
    region: Tensor | None

    def __init__(
        self,
        blur: float = 0.5,
        n_hottest: int = 64,
        square: bool = False,
        region: Tensor | None = None,
        layout: Layout | None = None,
        usual: float = 1.0,
        additions: LASC | None = None,
    ) -> None:
        super().__init__()
        self.blur = blur
        self.n_hottest = n_hottest
        self.square = square
        self.register_buffer("region", region)
        self.layout = layout
        self.usual = usual
        self.additions = additions

    def forward(self, encoder: LASC, images: Described) -> Tensor:
        maps = self.of_places(encoder, images)
        scores = self.hottest(maps)
        if self.layout is not None and images.values.shape[1]:
            cells = self.layout(cell_means(images.values, images.xy))
            shown = F.interpolate(self._shown(cells, scores)[:, None], maps.shape[1:], mode="bilinear")[:, 0]
            maps, scores = maps.maximum(within(shown, self.region)), self.with_layout(scores, cells)
        return with_peaks(maps, scores)

    def of_places(self, encoder: LASC, images: Described) -> Tensor:
        """The descriptors' distances from the dictionary, as maps."""
        values, xy, grids = images
        if not values.shape[1]:
            return values.new_zeros(len(values), 1, 1)
        heat = self.distances(encoder, values)
        if self.square or grids is None or len(grids) != 1:
            return within(spread(heat, xy, self.blur), self.region)
        return within(spread_grid(heat.unflatten(1, grids[0]), xy, self.blur), self.region)

    def distances(self, encoder: LASC, descriptors: Tensor) -> Tensor:
        """How far each of `(..., D)` descriptors lies from the closest of its k subspaces, `(...)`."""
        squares = encoder.residuals(descriptors.flatten(0, -2)).amin(1)
        if self.additions is not None:
            squares = squares.minimum(self.additions.residuals(descriptors.flatten(0, -2)).amin(1))
        return squares.sqrt().float().view(descriptors.shape[:-1])

    def hottest(self, maps: Tensor) -> Tensor:
        """The score of such maps, `(B,)`."""
        cells = maps.flatten(1)
        hottest = cells.topk(max(1, min(self.n_hottest, cells.shape[1] // _CELLS_FOR_A_HOT_ONE))).values
        return (hottest[:, 0] + hottest.mean(1)) / 2

    def with_layout(self, scores: Tensor, cells: Tensor) -> Tensor:
        """The whole score, from that and the layout's distances `(B, 8, 8)`."""
        layout = self.usual * cells.amax((1, 2))
        return ((1 - _LAYOUT_SHARE) * scores + _LAYOUT_SHARE * layout).maximum(_LAYOUT_ALONE * layout)

    def but(self, **changes: Any) -> Self:
        """A copy with other arguments."""
        return type(self)(**settings_of(self) | changes)

    def _shown(self, cells: Tensor, scores: Tensor) -> Tensor:
        """The layout's heat, which is coarse, and so gives way wherever the places can say what is wrong."""
        # What all cells have in common, such as another light, says nothing of where.
        heat = self.usual * (cells - (cells.mean((1, 2), keepdim=True) - 1).clamp(min=0))
        lead = heat.amax((1, 2)) / (_LEAD_TO_BE_SHOWN * scores).clamp(min=1e-30)
        return _LAYOUT_ALONE * heat * lead.clamp(max=1)[:, None, None] ** _FADING
