"""Slides as the tools of pathology lay them out."""

import numpy as np
import pandas as pd
import pytest

from lasc_torch.data.inputs import read_inputs, read_labelled
from lasc_torch.data.tables.roles import Columns
from tests.data.features.test_feature_files import COORDS, FEATURES, write_arrays
from tests.data.test_folders import make_folders

pytestmark = pytest.mark.filterwarnings("error")


def _slides(root, names):
    for folder, suffix in [
        ("h5_files", ".h5"),
        ("pt_files", ".pt"),
        ("patches", ".h5"),
        ("stitches", ".jpg"),
    ]:
        (root / folder).mkdir(parents=True)
        arrays = {"coords": COORDS} if folder == "patches" else {"features": FEATURES}
        for name in names:
            write_arrays(root / folder / f"{name}{suffix}", **arrays)
    return [root / "h5_files" / f"{name}.h5" for name in names]


@pytest.mark.parametrize(
    ("names", "cell"), [(["s.1", "s.2", "s.3", "s.4"], "{}"), ("1234", "{}"), ("abcd", "{}.svs")]
)
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_ids_without_an_extension_find_each_bag_once(names, cell, suffix, tmp_path):
    files = _slides(tmp_path / "features", names)
    frame = pd.DataFrame(
        {"case_id": [1, 1, 2, 3], "slide_id": map(cell.format, names), "label": [0, 0, 1, 1]}
    )
    (tmp_path / "lists").mkdir()
    near, far = tmp_path / f"t{suffix}", tmp_path / "lists" / f"t{suffix}"
    for table in (near, far):
        (frame.to_csv if suffix == ".csv" else frame.to_excel)(table, index=False)
    with pytest.raises(ValueError, match="--root"):
        read_labelled(far, Columns())
    for samples in (read_labelled(near, Columns()), read_labelled(far, Columns(root=tmp_path / "features"))):
        assert (samples.inputs, samples.labels, samples.groups) == (files, list("0011"), list("1123"))


def test_an_id_that_fits_two_files_is_refused_and_one_that_fits_none_is_kept_to_be_reported(tmp_path):
    make_folders(make_folders(tmp_path, "old new", "a.npy"), "new", "b.npy")
    (tmp_path / "t.csv").write_text("id,label\nlost,cat\na,cat\nb,dog\n")
    with pytest.raises(ValueError, match=r"new.a\.npy.*old.a\.npy.*--root"):
        read_labelled(tmp_path / "t.csv", Columns())
    samples = read_labelled(tmp_path / "t.csv", Columns(root=tmp_path / "new"))
    assert [path.name for path in samples.inputs] == ["lost", "a.npy", "b.npy"]


@pytest.mark.parametrize("table", ["n,file,label\n0,1.png,a\n1,0.png,b\n", ",id,label\n0,x,a\n1,y,b\n"])
def test_a_rows_number_is_not_taken_for_a_files_id(table, tmp_path):
    make_folders(make_folders(tmp_path, "pics"), "pics", "0.png")
    (tmp_path / "t.csv").write_text(table)
    with pytest.raises(ValueError, match="--root"):
        read_labelled(tmp_path / "t.csv", Columns())


def test_a_slide_in_two_formats_is_one_bag(tmp_path):
    for name in ("cat/h5_files/a.h5", "cat/pt_files/a.pt", "dog/a.h5", "dog/a.pt", "dog/pt_files/b.pt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_arrays(tmp_path / name, features=FEATURES)
    expected = [tmp_path / name for name in ("cat/h5_files/a.h5", "dog/a.h5", "dog/pt_files/b.pt")]
    assert read_labelled(tmp_path, Columns()).inputs == read_inputs([tmp_path], Columns()).inputs == expected
    (tmp_path / "t.csv").write_text("cat/pt_files/a.pt,cat\ncat/h5_files/a.h5,cat\ndog/a.pt,dog\n")
    assert read_labelled(tmp_path / "t.csv", Columns()).inputs == [expected[0], tmp_path / "dog/a.pt"]


@pytest.mark.parametrize(
    ("many", "few"), [(".npy", ".png"), (".png", ".npy"), (".csv", ".png"), (".npy", ".csv")]
)
def test_a_folder_holds_what_most_of_its_files_are(many, few, tmp_path):
    for number in range(3):
        make_folders(tmp_path, "cat dog", f"{number}{many}")
    make_folders(tmp_path, "cat", f"preview{few}")
    samples = read_labelled(tmp_path, Columns())
    assert (samples.are_bags, [path.suffix for path in samples.inputs]) == (many != ".png", [many] * 6)


def test_as_many_images_as_feature_files_are_refused(tmp_path):
    np.save(make_folders(tmp_path, "cat") / "cat/1.npy", FEATURES)
    with pytest.raises(ValueError, match="1 images and 1 feature files"):
        read_labelled(tmp_path, Columns())
