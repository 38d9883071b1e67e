"""Whatever happens to a file, it is read or refused by name, and never gives a traceback."""

from functools import partial

import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

import lasc_torch as lt
from lasc_torch.data.features.feature_files import bag_shape, read_bag
from lasc_torch.data.tables.instances import is_instance_table, read_instance_table
from lasc_torch.data.tables.labelled import read_labelled_table
from lasc_torch.data.tables.paths import read_path_table
from lasc_torch.data.tables.roles import Columns
from tests.data.features.test_feature_files import COORDS, FEATURES, write_arrays
from tests.data.images.test_images import RGB
from tests.data.images.test_scientific_images import _png
from tests.data.tables.test_instances import FRAME

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL = RGB[:16, :20]


def damaged_versions(path, count=24):
    """Rewrite the file many times: cut short, with gaps, or with bytes changed at its start or anywhere."""
    whole = path.read_bytes()
    rng = np.random.default_rng(0)
    for trial in range(count):
        content = np.frombuffer(whole, np.uint8).copy()
        if trial % 4 == 0:
            content = content[: len(whole) * trial // count]
        elif trial % 4 == 1:
            content = np.delete(content, rng.integers(len(whole), size=2))
        else:
            reach = min(len(whole), 200) if trial % 4 == 2 else len(whole)
            content[rng.integers(reach, size=3)] = rng.integers(256, size=3)
        path.write_bytes(content.tobytes())
        yield


def _count_refusals(path, read):
    messages = []
    for _ in damaged_versions(path):
        try:
            read(path)
        except ValueError as error:
            messages.append(str(error))
    assert [message for message in messages if str(path) not in message] == []
    return len(messages)


IMAGE_WRITERS = {
    **{
        suffix: lambda path: Image.fromarray(SMALL).save(path)
        for suffix in ("jpg", "png", "gif", "bmp", "webp", "ppm", "jp2", "tif")
    },
    "deep.png": lambda path: _png(path, SMALL * np.uint16(257)),
    "lzw.tif": lambda path: tifffile.imwrite(path, SMALL * np.uint16(257), compression="lzw", rowsperstrip=4),
    "stack.tif": lambda path: tifffile.imwrite(path, np.stack([SMALL[:, :, 0]] * 5)),
}


@pytest.mark.parametrize("kind", IMAGE_WRITERS)
def test_images_are_refused_exactly_when_the_quick_check_says_so(kind, tmp_path):
    IMAGE_WRITERS[kind](path := tmp_path / f"image.{kind}")

    def read(path):
        # The check remembers a file by its size and time, which these rewrites may share.
        name = path.with_name(f"{len(list(tmp_path.iterdir()))}")
        name.write_bytes(path.read_bytes())
        is_readable = not lt.find_unreadable([name])
        try:
            pixels = lt.load_image(path, 12)
        except lt.UnreadableImageError:
            assert not is_readable
            raise
        assert is_readable
        assert pixels.isfinite().all()

    assert _count_refusals(path, read) >= 3


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".pt", ".h5"])
@pytest.mark.parametrize("read", [read_bag, bag_shape])
def test_feature_files(suffix, read, tmp_path):
    path = write_arrays(tmp_path / f"bag{suffix}", features=FEATURES, coords=COORDS)
    assert _count_refusals(path, read) >= 6


@pytest.mark.parametrize(
    "read",
    [
        is_instance_table,
        partial(read_instance_table, columns=Columns()),
        lambda path: read_labelled_table(path, None, Columns()),
    ],
)
def test_tables(read, tmp_path):
    FRAME.to_csv(path := tmp_path / "table.csv", index=False)
    assert _count_refusals(path, read) >= 6


def test_tables_of_paths(tmp_path):
    (tmp_path / "a.png").touch()
    (path := tmp_path / "table.csv").write_text('path,label\n"a.png",cat\nb.png,dog;cat\n')
    assert _count_refusals(path, partial(read_path_table, columns=Columns())) >= 6


@pytest.mark.parametrize("name", ["y.csv", "y.txt", "y.paths.txt", "y.npy", "y.mat"])
def test_labels(name, tmp_path):
    np.save(features := tmp_path / "x.npy", FRAME[list("abc")].to_numpy())
    path = tmp_path / name
    if name == "y.npy":
        np.save(path, FRAME["label"])
    elif name == "y.mat":
        scipy.io.savemat(path, {"labels": FRAME["label"].to_numpy()}, do_compression=True)
    else:
        path.write_text("".join(f"{label}/a.png\n" for label in FRAME["label"]))
    assert _count_refusals(path, lambda path: read_labelled_table(features, path, Columns())) >= 6
