import base64
import io

import pytest
import torch
from PIL import Image

from lasc_torch.reports.html import picture_uri, plot_uri


def opened(uri):
    return Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))


@pytest.mark.parametrize("pixels", [torch.full((1, 40, 80), 0.5), torch.full((3, 40, 80), 128).byte()])
def test_a_picture_keeps_its_shape_and_brightness(pixels):
    picture = opened(picture_uri(pixels, max_size=20))
    assert picture.size == (20, 10)
    assert picture.getpixel((5, 5)) == (128, 128, 128)


def test_a_plot_takes_no_name_for_mathematics():
    assert opened(plot_uri(lambda axes: axes.set_title(r"$\nonsense$"), 2, 1)).size == (400, 200)
