import base64
import io
import re

import h5py
import numpy as np
import pytest
from PIL import Image

import lasc_torch as lt
from lasc_torch.encoders.extremes import Extremes
from testbed.slides import Slides
from tests.cli.helpers import lasc, write_table

SLIDES = Slides(0, 32, 2, (200, 200))
# Twice as wide as high. The foreign instances, which come first, lie at the top left.
COORDS = 1000 + 256 * np.mgrid[:10, :20].reshape(2, -1).T[:, ::-1]


def _cards(model, root):
    lt.save(model, root / "model")
    for name, count in {"clean": 0, "<i>missed": 3}.items():
        with h5py.File(root / f"{name}.h5", "w") as file:
            file.update(features=SLIDES.with_foreign(count, scattered=True), coords=COORDS)
    np.save(root / "nowhere.npy", SLIDES.with_foreign(3, scattered=True))
    write_table(root / "t.csv", ["path", "label"], [("clean.h5", 0), ("<i>missed.h5", 0), ("nowhere.npy", 1)])
    lasc("evaluate", root / "model", root / "t.csv", "--report", root / "report.html")
    return re.findall("<figure.*?</figure>", (root / "report.html").read_text("utf-8"), re.DOTALL)


def _pixels(card):
    picture = Image.open(io.BytesIO(base64.b64decode(re.search('base64,([^"]+)', card)[1])))
    return np.asarray(picture.convert("RGB"), int)


@pytest.mark.parametrize("kind", [lt.BagClassifier, lt.BagRegressor])
def test_foreign_instances_are_listed_and_drawn_where_they_lie(kind, tmp_path):
    mistake, *others = _cards(kind(Extremes(32, 2, 2)).fit(*SLIDES.rare(40, True)), tmp_path)
    assert "&lt;i&gt;missed.h5" in mistake
    listed = re.findall(r"<td>(\d+)</td><td>(.*?)</td>", mistake)
    assert sorted(listed[:3]) == [("0", "1000, 1000"), ("1", "1256, 1000"), ("2", "1512, 1000")]

    pixels = _pixels(mistake)
    tissue = np.argwhere(np.abs(pixels - 225).max(2) < 12)
    corner, size = (
        np.percentile(tissue, 0.5, axis=0),
        np.diff(np.percentile(tissue, (0.5, 99.5), axis=0), axis=0)[0],
    )
    assert size[1] / size[0] == pytest.approx(2, abs=0.15)
    orange = np.argwhere(pixels[..., 0] - pixels[..., 2] > 120)
    assert (np.median(orange, 0) - corner) / size == pytest.approx([0.05, 0.075], abs=0.05)

    clean, nowhere = sorted(others, key=lambda card: "nowhere" in card)
    assert np.ptp(_pixels(clean), axis=2).max() < 120
    assert "<img" not in nowhere
    assert sorted(re.findall(r"<tr><td>(\d+)</td>", nowhere)[:3]) == ["0", "1", "2"]


def test_under_max_pooling_the_report_has_no_cards(tmp_path):
    assert _cards(lt.BagClassifier(lt.LLC(32, 8, pooling="max")).fit(*SLIDES.rare(10)), tmp_path) == []
