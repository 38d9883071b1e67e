"""The fine detail of grey squares, and how surely two that lie on each other show the same pixels."""

import torch
from torch import Tensor

_FAINT = 0.001
_NEIGHBOURHOOD = 3.0
_STRIDE = 4
_CONTRADICTS = 0.3
_WEIGHT_OF_A_CONTRADICTION = 3
_MOST_REPETITION = 0.75


def blurred(pictures: Tensor, sigma: float, stride: int = 1) -> Tensor:
    """Squares `(..., n, n)` under a Gaussian of `sigma` pixels, at every `stride`th pixel."""
    places = torch.arange(pictures.shape[-1], device=pictures.device)
    distances = places - places[stride // 2 :: stride, None]
    weights = (-0.5 * (distances / sigma) ** 2).clamp(min=-30).softmax(1)
    return weights @ pictures @ weights.T


def detail_of(pictures: Tensor) -> Tensor:
    """A band of fine detail, of even contrast, so that no outline or caption outweighs the rest."""
    band, energy = _band(pictures)
    return band * energy.rsqrt()


def _band(pictures: Tensor) -> tuple[Tensor, Tensor]:
    smooth = blurred(pictures, 0.7)
    band = smooth - blurred(smooth, 1.6)
    return band, blurred(band.square(), _NEIGHBOURHOOD) + _FAINT**2


def sameness(pairs: Tensor, inside: Tensor) -> Tensor:
    """The correlation of each pair's detail, in which a place counts by what it can tell.

    Look-alikes share their outlines, so only corners and texture count. Compression wipes out faint detail
    and a caption adds some, so a place has the weaker picture's contrast. Where both have as much and it
    differs, as the words on two slides do, that counts severalfold.

    Args:
        pairs: Aligned squares, `(P, 2, n, n)`.
        inside: Where both have pixels, `(P, n, n)`.
    """
    band, energy = _band(pairs)
    ours, theirs = (band * energy.rsqrt() * inside[:, None]).unbind(1)
    x, y = torch.gradient(band, dim=(3, 2))
    products = [ours * theirs, ours**2, theirs**2, (x * x).sum(1), (y * y).sum(1), (x * y).sum(1)]
    shared, *own, xx, yy, xy = blurred(torch.stack(products), _NEIGHBOURHOOD, _STRIDE)
    weaker, stronger = energy[..., _STRIDE // 2 :: _STRIDE, _STRIDE // 2 :: _STRIDE].aminmax(dim=1)
    isotropy = 4 * (xx * yy - xy**2) / (xx + yy + _FAINT**4) ** 2
    contradiction = (shared < _CONTRADICTS) * (weaker / stronger) ** 2
    weights = isotropy**2 * weaker.sqrt() * (1 + _WEIGHT_OF_A_CONTRADICTION * contradiction)
    total, first, second = (weights * torch.stack([shared, *own])).sum((2, 3))
    return total / (first * second).sqrt().clamp(min=_FAINT**2)


def distinctness(pictures: Tensor) -> Tensor:
    """1 for most squares, and down to 0 for a repeating pattern, which matches every other of its kind."""
    side = pictures.shape[-1]
    products = torch.fft.irfft2(torch.fft.rfft2(detail_of(pictures), (2 * side, 2 * side)).abs().square())
    shifts = torch.fft.fftfreq(2 * side, 1 / 2, device=pictures.device).abs()
    longer, overlaps = shifts.maximum(shifts[:, None]), (1 - shifts) * (1 - shifts[:, None])
    weights = torch.where((longer >= 1 / 8) & (longer <= 1 / 2), 1 / overlaps, 0)
    repetition = (products * weights).amax((1, 2)) / products[:, 0, 0].clamp(min=1e-6)
    return ((1 - repetition) / (1 - _MOST_REPETITION)).clamp(0, 1)
