import numpy as np
import pytest
from PIL import Image

from lasc_torch.tasks.defects.masks import read_mask
from tests.tasks.tiles import once_jpeg

ROWS, COLUMNS = np.mgrid[:40, :60]
MASK = np.hypot(ROWS - 19, COLUMNS - 23) < 11


def _read(image, path):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path)
    return read_mask(path)


@pytest.mark.parametrize(
    ("suffix", "pixel"),
    [
        ("png", np.uint8(1)),
        ("png", np.uint16(1)),
        ("png", np.True_),
        ("tif", np.float32(1)),
        ("jpg", np.uint8(255)),
        ("jpg", np.uint8(100)),
        ("bmp", np.uint8([90, 0, 0])),
    ],
)
def test_masks_as_tools_write_them(suffix, pixel, tmp_path):
    assert (_read(np.multiply.outer(MASK, pixel), tmp_path / f"mask.{suffix}") == MASK).all()


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "gif"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("quality", [50, 95])
def test_a_mask_that_was_once_a_jpeg(suffix, mode, quality, tmp_path):
    image = Image.fromarray(once_jpeg(255 * MASK, quality)).convert(mode)
    assert (_read(image, tmp_path / f"mask.{suffix}") == MASK).all()


@pytest.mark.parametrize("labels", [(1, 2, 30), (40, 120, 255), (235, 245, 255)])
def test_every_label_of_a_label_map_marks_a_defect(labels, tmp_path):
    levels = np.uint8(labels)[COLUMNS % 3] * MASK
    assert (_read(levels, tmp_path / "grey.png") == MASK).all()
    image = Image.fromarray(levels)
    image.putpalette([68, 1, 84, *[250, 230, 40] * 255])
    assert (_read(image, tmp_path / "palette.png") == MASK).all()


def test_real_jpeg_masks_read_alike_as_png(data, tmp_path):
    for path in sorted((data / "defects/boards/ground_truth/defect").iterdir()):
        with Image.open(path) as image:
            expected = np.asarray(image.convert("L")) > 127
            assert (_read(image, tmp_path / "mask.png") == expected).all()
        assert (read_mask(path) == expected).all()
