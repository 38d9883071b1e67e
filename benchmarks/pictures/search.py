"""Draw docs/search.png, the report of `lasc index search`: `python -m benchmarks.pictures.search`.

The images are crops of scikit-learn's two sample photos, by danielbuechele and vultilion on Flickr,
CC BY 2.0. The queries are other crops, turned and darkened or drained of colour. It needs Chromium.
"""

import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from PIL import Image, ImageEnhance
from sklearn.datasets import load_sample_image

PICTURE = Path("docs/search.png")
_WINDOW = "1200,812"
_SHOWN_WIDTH = 900


def _crop(photo: Image.Image, left: int, top: int) -> Image.Image:
    return photo.crop((left, top, left + 224, top + 168))


def _write_images(folder: Path) -> None:
    palace, flower = (Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg"))
    for name in ("photos", "queries"):
        (folder / name).mkdir()
    corners = list(product(range(0, 401, 100), range(0, 256, 85)))
    for number, (photo, corner) in enumerate(product((palace, flower), corners)):
        _crop(photo, *corner).save(folder / f"photos/{number:04}.jpg")
    ImageEnhance.Brightness(_crop(palace.rotate(8), 70, 50)).enhance(0.5).save(folder / "queries/dusk.jpg")
    _crop(flower.rotate(-25), 180, 130).convert("L").save(folder / "queries/grey.jpg")
    _crop(palace.rotate(-6), 370, 190).save(folder / "queries/tilted.jpg")


def main() -> None:
    lasc = [sys.executable, "-m", "lasc_torch"]
    chromium = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--hide-scrollbars",
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_images(folder)
        for command in (
            [*lasc, "index", "build", "photos", "-o", "index"],
            [*lasc, "index", "search", "index", "queries", "--report", "page.html"],
            [*chromium, f"--window-size={_WINDOW}", "--screenshot=page.png", (folder / "page.html").as_uri()],
        ):
            subprocess.run(command, cwd=folder, check=True)
        with Image.open(folder / "page.png") as page:
            page.thumbnail((_SHOWN_WIDTH, page.height), Image.Resampling.LANCZOS)
            page.convert("RGB").quantize(kmeans=1).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
