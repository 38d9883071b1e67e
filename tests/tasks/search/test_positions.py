from pathlib import Path

import pytest

from lasc_torch.tasks.search.positions import truth_from_positions

NAMES = ["/day/a.jpg", "/day/b.jpg", "/day/c.jpg"]
QUERIES = [Path("/night/q.jpg"), Path("/day/a.jpg")]


def truth(tmp_path, text, radius):
    (tmp_path / "positions.csv").write_bytes(text.encode())
    return truth_from_positions(tmp_path / "positions.csv", radius, QUERIES, NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "image,x,y\na.jpg,0,0\nb.jpg,0.3,0.4\nc.jpg,0.9,0.4\nq.jpg,0.6,0.4\nother.jpg,,\n",
        "\ufeffNorthing;Easting;File\r\n0;0;a\r\n0,4;0,3;b\r\n0,4;0,9;c\r\n0,4;0,6;night\\q.jpg\r\n\r\n",
        "name\ttaken\tx\ty\na\t2019\t0\t0\nb\t2020\t0.3\t0.4\nc\t2021\t0.9\t0.4\nq\t2022\t0.6\t0.4",
        "a.jpg 0\nb.jpg 0.5\nc.jpg 1.1\nq.jpg 0.8\n",
    ],
)
def test_an_image_within_the_radius_matches_and_none_matches_itself(text, tmp_path):
    assert truth(tmp_path, text, 0.5) == [{1, 2}, {1}]


def test_degrees_are_measured_in_metres(tmp_path):
    # At 60 degrees north, 0.0004 degrees are 22 metres eastward and 44 northward.
    text = "image,lon,lat\na,179.9998,60\nb,-179.9998,60\nc,179.9998,60.0004\nq,179.9998,60.0002\n"
    assert truth(tmp_path, text, 25) == [{0, 2}, {1}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,x,y\na,0,0\nb,1,?\nc,2,2\nq,3,3\n", r"row 2, column y holds '\?'"),
        ("image,x,y\na,0,0\nc,2,2\nq,3,3\n", "no position to 1 images, such as /day/b.jpg"),
        ('image,x,y\na,950,0\nb,"1,200",1\nc,2,2\nq,3,3\n', "1,200 may have a decimal comma or a thousands"),
        ("image,x,y\na,0,0\na,1,1\n", "two positions"),
        ("a.jpg,48.1,11.5\nb.jpg,48.2,11.5\n", "which columns"),
        ("image,lat,lon\na,153,-27\nb,153,-27\nc,153,-27\nq,153,-27\n", "latitude beyond 90"),
        ("query,match\nq.jpg,a.jpg\n", "no positions"),
    ],
)
def test_what_is_not_clear_is_refused(text, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        truth(tmp_path, text, 1)
