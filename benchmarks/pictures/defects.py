"""Draw the README's picture of the report, from generated parts: `python -m benchmarks.pictures.defects`.

It needs `chromium` on the path.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from lasc_torch.cli.defects import fit, score

PICTURE = Path("docs/defects.png")
SHOWN_WIDTH = 900
SIDE = 256
GROUND = (34, 40, 50)
COLOURS = {"scratch": (70, 66, 60), "rust": (150, 84, 40), "chip": GROUND}


def flange(rng: np.random.Generator) -> Image.Image:
    """A turned steel ring with six holes, lying a little off centre."""
    y, x = np.mgrid[:SIDE, :SIDE] - SIDE / 2 - rng.uniform(-3, 3, (2, 1, 1))
    radius = np.hypot(x, y)
    angle = np.arctan2(y, x)
    from_hole = np.abs((angle + rng.uniform(0, 0.2)) % (np.pi / 3) - np.pi / 6)
    inside = np.minimum.reduce([112 - radius, radius - 40, np.hypot(radius - 82, radius * from_hole) - 10])
    grooves = np.interp(radius, np.arange(SIDE), rng.normal(0, 4, SIDE))
    steel = (178 + 30 * np.cos(2 * angle + 1) + grooves) * np.clip(0.6 + inside / 8, 0, 1)
    cover = np.clip(inside, 0, 1)[:, :, None]
    pixels = cover * steel[:, :, None] * (0.97, 1, 1.04) + (1 - cover) * GROUND
    return Image.fromarray((pixels + rng.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8))


def defect_mask(kind: str, rng: np.random.Generator) -> Image.Image:
    mask = Image.new("L", (SIDE, SIDE))
    direction = np.exp(1j * rng.uniform(0, 2 * np.pi))
    middle = SIDE / 2 * (1 + 1j) + (108 if kind == "chip" else 62) * direction
    if kind == "scratch":
        points = middle + np.cumsum(6j * direction * np.exp(1j * rng.normal(0, 0.3, rng.integers(4, 9))))
        ImageDraw.Draw(mask).line([(point.real, point.imag) for point in points], 255, 2)
    else:
        points = middle + rng.uniform(4, 13, 9) * np.exp(2j * np.pi * np.arange(9) / 9)
        ImageDraw.Draw(mask).polygon([(point.real, point.imag) for point in points], 255)
    return mask


def write_parts(root: Path) -> None:
    """Fill `root/train` with good parts, and `root/test` with good and defective ones."""
    rng = np.random.default_rng(0)

    def save(image: Image.Image, name: str) -> None:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name)

    for folder, count in (("train", 20), ("test", 16)):
        for number in range(count):
            save(flange(rng), f"{folder}/good/{number:03}.png")
    for kind, colour in COLOURS.items():
        for number in range(4):
            mask = defect_mask(kind, rng)
            part = flange(rng)
            part.paste(colour, mask=mask.filter(ImageFilter.GaussianBlur(0.6)))
            save(part, f"test/{kind}/{number:03}.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_parts(root)
        fit([root / "train/good"], root / "model", distinct_parts=True)
        score(root / "model", [root / "test"], report=root / "page.html")
        browser = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
        view = ["--hide-scrollbars", "--window-size=1200,1150", f"--screenshot={root / 'page.png'}"]
        subprocess.run([*browser, *view, (root / "page.html").as_uri()], check=True, capture_output=True)
        with Image.open(root / "page.png") as page:
            page.thumbnail((SHOWN_WIDTH, page.height), Image.Resampling.LANCZOS)
            page.convert("RGB").save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
