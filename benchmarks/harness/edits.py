"""Edited copies of pictures, as they turn up in a photo library. Each edit draws its strength at random."""

import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

Edit = Callable[[Image.Image, Random], Image.Image]


def resized(image: Image.Image, chance: Random) -> Image.Image:
    return ImageOps.scale(image, chance.uniform(0.35, 0.75))


def cropped(image: Image.Image, chance: Random) -> Image.Image:
    width, height = (round(side * chance.uniform(0.6, 0.9)) for side in image.size)
    left, top = chance.randint(0, image.width - width), chance.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


def recompressed(image: Image.Image, chance: Random) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=chance.randint(8, 30))
    return Image.open(file)


def recoloured(image: Image.Image, chance: Random) -> Image.Image:
    gammas = [2 ** chance.uniform(-0.7, 0.7) for _ in "RGB"]
    image = ImageEnhance.Color(image).enhance(chance.choice([0, 0.5, 1.6]))
    return image.point([round(255 * (level / 255) ** gamma) for gamma in gammas for level in range(256)])


def turned(image: Image.Image, chance: Random) -> Image.Image:
    return image.rotate(chance.choice([90, 180, 270]), expand=True)


def tilted(image: Image.Image, chance: Random) -> Image.Image:
    return image.rotate(chance.choice([-1, 1]) * chance.uniform(2, 15), Image.Resampling.BICUBIC)


def mirrored(image: Image.Image, chance: Random) -> Image.Image:
    return ImageOps.mirror(image)


def captioned(image: Image.Image, chance: Random) -> Image.Image:
    """Words across the picture, or on a bar below it."""
    size = max(8, round(image.height * chance.uniform(0.08, 0.14)))
    is_below = chance.random() < 0.5
    top = image.height + size // 3 if is_below else chance.uniform(0, image.height - size)
    image = ImageOps.expand(image, (0, 0, 0, 2 * size * is_below))
    words = " ".join(chance.sample(["Summer", "2019", "best", "day", "ever", "with", "love", "from"], 4))
    font = ImageFont.load_default(size)
    ImageDraw.Draw(image).text((size / 2, top), words, "white", font, stroke_width=1, stroke_fill="black")
    return image


def squeezed(image: Image.Image, chance: Random) -> Image.Image:
    return image.resize([round(side * chance.uniform(0.4, 1.0)) for side in image.size])


def zoomed(image: Image.Image, chance: Random) -> Image.Image:
    shape = [round(side * chance.uniform(0.55, 0.95)) for side in image.size]
    left, top = (chance.uniform(0, whole - part) for whole, part in zip(image.size, shape, strict=True))
    return image.resize(image.size, box=(left, top, left + shape[0], top + shape[1]))


def framed(image: Image.Image, chance: Random) -> Image.Image:
    border = round(min(image.size) * chance.uniform(0.03, 0.15))
    return ImageOps.expand(image, border, chance.choice(["white", "black"]))


def blurred(image: Image.Image, chance: Random) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(min(image.size) * chance.uniform(0.002, 0.006)))


def posterized(image: Image.Image, chance: Random) -> Image.Image:
    return ImageOps.posterize(ImageEnhance.Contrast(image).enhance(chance.uniform(0.7, 1.5)), 3)


def transposed(image: Image.Image, chance: Random) -> Image.Image:
    return image.transpose(chance.choice(list(Image.Transpose)))


def straightened(image: Image.Image, chance: Random) -> Image.Image:
    image = image.rotate(chance.uniform(-12, 12), Image.Resampling.BILINEAR)
    return ImageOps.crop(image, min(image.size) // 10)


def stickered(image: Image.Image, chance: Random) -> Image.Image:
    image = image.copy()
    left, top = (chance.uniform(0, 0.7) * side for side in image.size)
    box = left, top, left + 0.3 * image.width, top + 0.3 * image.height
    ImageDraw.Draw(image).ellipse(box, "gold", "black", 3)
    return image


def _with_pairs(*edits: Edit) -> dict[str, Edit]:
    def two_edits(image: Image.Image, chance: Random) -> Image.Image:
        first, second = chance.sample(edits, 2)
        return second(first(image, chance), chance)

    return {edit.__name__: edit for edit in edits} | {"two edits": two_edits}


REPORTED = _with_pairs(resized, cropped, recompressed, recoloured, turned, tilted, mirrored, captioned)
FOR_CHOOSING = _with_pairs(squeezed, zoomed, framed, blurred, posterized, transposed, straightened, stickered)


class Copy(NamedTuple):
    path: Path
    original: Path
    edit: str


def write_copies(originals: Sequence[Path], edits: Mapping[str, Edit], each: int, folder: Path) -> list[Copy]:
    """Write `each` copies for every edit, as JPEG. No original is drawn twice."""
    chance = Random(1)
    names = [name for name in edits for _ in range(each)]
    copies = []
    for name, original in zip(names, chance.sample(originals, len(names)), strict=True):
        copies.append(Copy(folder / f"{len(copies):04}-{name}.jpg", original, name))
        with Image.open(original) as image:
            edits[name](image.convert("RGB"), chance).save(copies[-1].path, quality=90)
    return copies
