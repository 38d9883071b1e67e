"""Generated assemblies: flawless parts on a brushed plate, of which one may be missing, doubled or moved."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageEnhance
from scipy import ndimage

FAULTS = ("missing", "doubled", "moved")
SIDE = 256

_OVERSAMPLING = 2
_KINDS = ("screw", "washer", "chip", "capacitor")
_N_PARTS = 6
_N_FREE_SEATS = 3
_LEAST_GAP = 56
_MARGIN = 36
_PLAY = 4
_MOST_SHIFT = 8
_MOST_DEGREES = 4
_PART_SIDE = 40

Point = NDArray[np.float64]


class Assembly:
    """One design: six parts of four kinds, about a tenth of the frame wide, each with its own seat.

    In a picture each part has play, any angle and its own shade, the plate is shifted and turned, and the
    light varies. So a part's surroundings say little of where it belongs.
    """

    def __init__(self, design: int) -> None:
        rng = np.random.default_rng(design)
        self.colour = rng.uniform(60, 170, 3)
        seats: list[Point] = []
        while len(seats) < _N_PARTS + _N_FREE_SEATS:
            seats, candidates = [], rng.uniform(_MARGIN, SIDE - _MARGIN, (200, 2))
            for seat in candidates:
                if all(np.linalg.norm(seat - other) > _LEAST_GAP for other in seats):
                    seats.append(seat)
        self.parts = [(_KINDS[number % len(_KINDS)], seat) for number, seat in enumerate(seats[:_N_PARTS])]
        self.free_seats = seats[_N_PARTS:]

    def picture(self, seed: int, fault: str | None = None) -> tuple[NDArray[np.uint8], list[Point]]:
        """The pixels `(256, 256, 3)`, and the `(x, y)` of each seat that is wrongly empty or taken."""
        rng = np.random.default_rng([seed, FAULTS.index(fault) + 1 if fault else 0])
        parts, wrong = list(self.parts), []
        kind, seat = parts[row := rng.integers(len(parts))]
        if fault in ("missing", "moved"):
            del parts[row]
            wrong.append(seat)
        if fault in ("doubled", "moved"):
            wrong.append(self.free_seats[rng.integers(len(self.free_seats))])
            parts.append((kind, wrong[-1]))

        grain = ndimage.gaussian_filter(rng.normal(0, 30, (2 * [_OVERSAMPLING * SIDE])), (0.7, 9))
        plate = Image.fromarray((self.colour + grain[:, :, None]).clip(0, 255).astype(np.uint8))
        for kind, seat in parts:
            part = _part(kind, rng)
            corner = _OVERSAMPLING * (seat + rng.normal(0, _PLAY, 2) - _PART_SIDE / 2)
            plate.paste(part, tuple(corner.astype(int).tolist()), part)
        plate = plate.rotate(
            rng.uniform(-_MOST_DEGREES, _MOST_DEGREES),
            Image.Resampling.BILINEAR,
            translate=tuple(_OVERSAMPLING * rng.uniform(-_MOST_SHIFT, _MOST_SHIFT, 2)),
            fillcolor=tuple(self.colour.astype(int).tolist()),
        )
        slope = np.linspace(-1, 1, SIDE)
        light = rng.uniform(0.9, 1.1) + rng.normal(0, 0.03) * slope + rng.normal(0, 0.03) * slope[:, None]
        levels = np.asarray(plate.reduce(_OVERSAMPLING)) * light[:, :, None]
        return (levels + rng.normal(0, 3, levels.shape)).clip(0, 255).astype(np.uint8), wrong

    def pictures(self, seeds: range, fault: str | None = None) -> list[NDArray[np.uint8]]:
        """The pixels alone, for each seed."""
        return [self.picture(seed, fault)[0] for seed in seeds]


def _part(kind: str, rng: np.random.Generator) -> Image.Image:
    picture = Image.new("RGBA", 2 * [_OVERSAMPLING * _PART_SIDE])
    canvas = ImageDraw.Draw(picture)
    size = _OVERSAMPLING * rng.uniform(0.9, 1.1)

    def box(half_width: float, half_height: float, shift: float = 0) -> list[float]:
        corners = np.array([shift - half_width, -half_height, shift + half_width, half_height])
        return (picture.width / 2 + size * corners).tolist()

    if kind == "screw":
        canvas.ellipse(box(10, 10), (190, 190, 200), (50, 50, 50), 2)
        canvas.rectangle(box(1, 8), (40, 40, 40))
    elif kind == "washer":
        canvas.ellipse(box(13, 13), None, (205, 170, 70), 11)
    elif kind == "chip":
        for shift in (-9, -3, 3, 9):
            canvas.rectangle(box(1, 12, shift), (215, 215, 215))
        canvas.rectangle(box(14, 8), (25, 25, 30))
    else:
        canvas.rounded_rectangle(box(6, 13), 8, (40, 70, 170), (20, 20, 60), 2)
        canvas.rectangle(box(1, 11, 2), (220, 220, 230))
    turned = picture.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)
    return ImageEnhance.Brightness(turned).enhance(rng.uniform(0.8, 1.15))
