"""Whether one picture shows the same pixels as another: align the two, and correlate their fine detail.

A map is a `(2, 3)` matrix from one picture's `(x, y)` to the other's, both running from -1 to 1. Token
matches and a search among the crops give first guesses. The pixels then refine the best, from coarse to
fine, and a pair that fails at one size never reaches the next.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch._support.seeds import seeded
from lasc_torch.backends.devices import tile_rows
from lasc_torch.tasks.search.detail import detail_of, distinctness, sameness
from lasc_torch.tasks.search.matching import TokenMatches

SIDE = 256
"""That of the grey squares that are compared."""

_TRIALS = 96
_TOLERANCE_IN_CELLS = 0.8
_CROPS = ((0.55, 7), (0.63, 7), (0.71, 5), (0.8, 5), (0.9, 3), (1.0, 1))
"""The share of a side that a crop keeps, and at how many places along it. The last is no crop at all."""
_CROPS_TRIED = 2
_CROPPED_SIDE = 28
_FLIPS = ((), (1,), (2,), (1, 2))
_LEVELS = ((16, 3, 4, 0.3), (32, 2, 4, 0.4), (64, 1, 2, 0.4), (128, 1, 2, 0.4))
"""A size, how many of a pair's maps are refined at it, in how many steps, and what lets a map go on."""
_PIXELS_FOR_A_SAMPLE = 1.5
"""Finer detail is lost to any resizing or compression, so a small picture stops at a coarser size."""
_INNER = 0.88
"""The share of each side that is compared. A rough map would bring a frame into view."""
_LEAST_COVERED = 0.8
_LEAST_OVERLAP = 0.2


def maps_of_matches(matches: TokenMatches) -> Tensor:
    """By RANSAC, the map that most of a pair's matches agree with, plain and mirrored: `(P, 2, 2, 3)`."""
    nearest, strengths = matches
    side = math.isqrt(nearest.shape[1])
    here = _points(side, nearest.device)
    there = here[nearest, :2]
    # The same draws for every pair, among its stronger matches, so that a pair's map is its own alone.
    draws = (torch.rand(_TRIALS, 3, generator=seeded(0)) ** 2).to(nearest.device)
    ranks = (draws * (strengths > 0).sum(1)[:, None, None]).long()
    triples = strengths.argsort(dim=1, descending=True, stable=True).gather(1, ranks.flatten(1))
    targets = there.gather(1, triples[:, :, None].expand(-1, -1, 2)).view(*ranks.shape, 2)
    maps = torch.linalg.solve_ex(here[triples].view(*ranks.shape, 3), targets).result.mT.nan_to_num(0, 0, 0)

    def votes(maps: Tensor) -> Tensor:
        errors = (maps @ here.T - there.mT[:, None]).square_().sum(2)
        return strengths[:, None] * (errors < (2 * _TOLERANCE_IN_CELLS / side) ** 2)

    totals, areas = votes(maps).sum(2) * _is_plausible(maps), _area(maps)
    best = torch.stack([(totals * (areas > 0)).argmax(1), (totals * (areas < 0)).argmax(1)], 1)
    maps = maps.take_along_dim(best[:, :, None, None], 1)
    for _ in range(2):
        weighted = here.T * votes(maps)[:, :, None]
        maps = _solved(weighted @ here, weighted @ there[:, None]).mT
    return maps


def correlations(greys: Tensor, sides: Tensor, pairs: Tensor, guesses: Tensor) -> Tensor:
    """For each pair the `sameness` of its detail under the best map: 1 for a copy, about 0 for strangers.

    Args:
        greys: Squares from 0 to 1, `(N, SIDE, SIDE)`.
        sides: The side that each picture would have as a square of its own number of pixels, `(N,)`.
        pairs: Places in `greys`, `(P, 2)`.
        guesses: Maps from each pair's first to its second, `(P, G, 2, 3)`.
    """
    # Each size is sampled from the next finer one.
    pyramid = dict.fromkeys([SIDE, SIDE // 2], greys[:, None])
    for side, *_ in reversed(_LEVELS[:-1]):
        pyramid[side] = F.interpolate(pyramid[2 * side], 2 * side, mode="bilinear")
    maps = torch.cat([guesses, _maps_of_crops(pyramid[_LEVELS[0][0]], pairs)], 1)
    numbers = torch.arange(len(pairs), device=greys.device).repeat_interleave(maps.shape[1])
    tries = _Tries(numbers, pairs[numbers, 0], pairs[numbers, 1], maps.flatten(0, 1)).from_the_part()
    fits = _refined(tries, pyramid[_LEVELS[0][0]], _LEVELS[0][0], n_steps=0)[1]
    scores = greys.new_zeros(len(pairs))
    for side, n_maps, n_steps, least in _LEVELS:
        if not len(fits):
            break
        best = tries.only(ranks_within(tries.pair, fits) < n_maps)
        tries, fits = _refined(best, pyramid[side], side, n_steps)
        scores.scatter_reduce_(0, tries.pair, fits.clamp(0, 1), "amax", include_self=False)
        pixels = sides[tries.part].minimum(sides[tries.whole] * _area(tries.maps).abs().sqrt())
        has_finer_detail = (side < 64) | (pixels >= 2 * side * _PIXELS_FOR_A_SAMPLE)
        _judge(tries.only((fits > least) & ~has_finer_detail), pyramid[side], side, scores)
        goes_on = (fits > least) & has_finer_detail
        tries, fits = tries.only(goes_on).from_the_part(), fits[goes_on]
    _judge(tries, pyramid[SIDE], SIDE, scores)
    return scores * distinctness(pyramid[32][:, 0])[pairs].amin(1)


class _Tries(NamedTuple):
    """Maps, each from the picture `part` to the picture `whole` of some `pair`."""

    pair: Tensor
    part: Tensor
    whole: Tensor
    maps: Tensor

    def only(self, chosen: Tensor | slice) -> "_Tries":
        return _Tries(*(column[chosen] for column in self))

    def from_the_part(self) -> "_Tries":
        """Each from the picture that shows less, so that no frame or caption around the other is in view."""
        stays = _area(self.maps).abs() <= 1
        maps = self.maps.where(stays[:, None, None], _inverse(self.maps))
        return _Tries(self.pair, self.part.where(stays, self.whole), self.whole.where(stays, self.part), maps)


def ranks_within(groups: Tensor, values: Tensor) -> Tensor:
    """Each value's place among those of its group, the largest first.

    Example:
        >>> ranks_within(torch.tensor([7, 3, 7]), torch.tensor([0.1, 0.2, 0.3])).tolist()
        [1, 0, 0]
    """
    order = values.argsort(descending=True, stable=True)
    groups, by_group = groups[order].sort(stable=True)
    ranks = torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)
    return torch.empty_like(ranks).scatter_(0, order[by_group], ranks)


def _refined(tries: _Tries, pictures: Tensor, side: int, n_steps: int) -> tuple[_Tries, Tensor]:
    """Take Gauss-Newton steps on the squared difference of the detail, and give each map's correlation."""
    points = _points(side, pictures.device, _INNER).T.contiguous()

    def seen(pictures: Tensor, maps: Tensor | None = None) -> tuple[Tensor, Tensor]:
        warped, inside = _warped(pictures, points, maps)
        return detail_of(warped).flatten(1), inside.flatten(1)

    maps, whole = tries.maps, pictures[tries.whole]
    parts, its_part = tries.part.unique(return_inverse=True)
    ours = seen(pictures[parts])[0][its_part]
    theirs, inside = seen(whole, maps)
    if n_steps:
        slopes = torch.gradient(ours.view(-1, 1, side, side), spacing=2 * _INNER / side, dim=(3, 2))
        jacobian = (torch.cat(slopes, 1).flatten(2)[:, :, None] * points).flatten(1, 2)
    for _ in range(n_steps):
        masked = jacobian * inside[:, None]
        step = _solved(masked @ jacobian.mT, masked @ (ours - theirs)[:, :, None])
        maps = maps + maps[..., :2] @ step.view_as(maps)
        theirs, inside = seen(whole, maps)
    fits = F.cosine_similarity(ours * inside, theirs * inside, eps=1e-2)
    return tries._replace(maps=maps), fits * _containment(inside, maps)


def _judge(tries: _Tries, pictures: Tensor, side: int, scores: Tensor) -> None:
    """Give their scores to the pairs of these maps, which are refined to their end."""
    size = tile_rows(pictures, 4 * side**2)
    for start in range(0, len(tries.pair), size):
        some, points = tries.only(slice(start, start + size)), _points(side, pictures.device, _INNER).T
        theirs, inside = _warped(pictures[some.whole], points, some.maps)
        pairs = torch.cat([_warped(pictures[some.part], points)[0], theirs], 1)
        scores[some.pair] = (sameness(pairs, inside) * _containment(inside, some.maps)).clamp(0, 1)


def _warped(pictures: Tensor, points: Tensor, maps: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The pictures at a square of points under their maps, and which of those lie within them."""
    side = math.isqrt(points.shape[1])
    mapped = points[:2].expand(len(pictures), -1, -1) if maps is None else maps @ points
    grid = mapped.unflatten(2, (side, side))
    warped = F.grid_sample(pictures, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)
    return warped, grid.abs().amax(1) < 1


def _containment(inside: Tensor, maps: Tensor) -> Tensor:
    """1 if the part lies within the whole, and less for two that only overlap, as in a panorama."""
    share = inside.flatten(1).float().mean(1)
    is_sound = _is_plausible(maps) & (share * _area(maps).abs() > _LEAST_OVERLAP)
    return is_sound * (share / _LEAST_COVERED).clamp(max=1) ** 4


def _maps_of_crops(pictures: Tensor, pairs: Tensor) -> Tensor:
    """The crops of either picture that are most like the other in any orientation, as maps: `(P, G, 2, 3)`.

    Tokens know their place, and on a texture they match by that. So the crops are simply all tried.
    """
    side, device = _LEVELS[0][0], pictures.device
    spans = [(scale, shift) for scale, count in _CROPS for shift in np.linspace(scale - 1, 1 - scale, count)]
    scales, shifts = torch.tensor(spans, dtype=torch.float32).to(device).T
    # A crop is `cuts[down] @ picture @ cuts[across].T`, so that none need be made to be compared.
    sampled = scales[:, None] * _middles(side, device, _INNER) + shifts[:, None]
    distances = (sampled[:, :, None] - _middles(_CROPPED_SIDE, device)).abs() * _CROPPED_SIDE / 2
    cuts = (1 - distances).clamp(min=0)
    small = F.interpolate(pictures, _CROPPED_SIDE, mode="bilinear", antialias=True)[:, 0]
    detail, turned = detail_of(small), orientations(detail_of(cuts[-1] @ small @ cuts[-1].T))
    norms = (cuts.sum(1) @ detail.square() @ cuts.sum(1).T + 1e-3).sqrt()
    found = []
    for part, whole in (pairs.T, pairs.T.flip(0)):
        rows = torch.einsum("dij,pjk->pdik", cuts, detail[whole])
        fits = torch.einsum("pdik,ptiak->pdat", rows, torch.einsum("ptij,ajk->ptiak", turned[part], cuts))
        best = (fits / norms[whole, :, :, None]).flatten(1).topk(_CROPS_TRIED).indices
        xy = torch.stack([best // 8 % len(spans), best // 8 // len(spans)], 2)
        found.append(torch.cat([scales[xy, None] * _turns(device)[best % 8], shifts[xy, None]], 3))
    return torch.cat([found[0], _inverse(found[1])], 1)


def orientations(squares: Tensor) -> Tensor:
    """From `(N, n, n)` to each in its eight orientations, `(N, 8, n, n)`."""
    return torch.stack([each.flip(axes) for each in (squares, squares.mT) for axes in _FLIPS], 1)


def _turns(device: torch.device) -> Tensor:
    """The linear maps from a square to its `orientations`, `(8, 2, 2)`."""
    signs = torch.tensor([[-1.0 if axis in axes else 1.0 for axis in (2, 1)] for axes in _FLIPS])
    return torch.cat([signs.diag_embed(), signs.diag_embed().flip(2)]).to(device)


def _middles(count: int, device: torch.device, reach: float = 1) -> Tensor:
    return reach * ((2 * torch.arange(count, device=device) + 1) / count - 1)


def _points(side: int, device: torch.device, reach: float = 1) -> Tensor:
    """The middle of each cell of a square as `(x, y, 1)`, row by row."""
    middles = _middles(side, device, reach)
    return F.pad(torch.cartesian_prod(middles, middles).flip(1), (0, 1), value=1)


def _solved(normal: Tensor, right: Tensor) -> Tensor:
    ridge = 1e-4 * torch.eye(normal.shape[-1], device=normal.device)
    return torch.linalg.solve_ex(normal + ridge, right).result.nan_to_num(0, 0, 0).clamp(-10, 10)


def _area(maps: Tensor) -> Tensor:
    """How a map scales areas. It is negative for a mirror image."""
    return maps[..., 0, 0] * maps[..., 1, 1] - maps[..., 0, 1] * maps[..., 1, 0]


def _is_plausible(maps: Tensor) -> Tensor:
    """Whether it stretches no direction over about 2.5 times as much as another."""
    return maps[..., :2].square().sum((-2, -1)) < 3 * _area(maps).abs()


def _inverse(maps: Tensor) -> Tensor:
    linear = torch.linalg.inv_ex(maps[..., :2]).inverse.nan_to_num(0, 0, 0)
    return torch.cat([linear, -linear @ maps[..., 2:]], -1)
