import os
import sys

import pytest

import lasc_torch as lt
from lasc_torch.data.folders import FEATURE_FILES, find_images, labelled_files
from lasc_torch.experiments.layouts import read_dataset

pytestmark = pytest.mark.filterwarnings("error")


def make_folders(root, names, file="1.png"):
    for name in names.split():
        (root / name).mkdir(parents=True, exist_ok=True)
        (root / name / file).touch()
    return root


def test_messy_folders(tmp_path):
    kept = ["cafe\u0301/a b.JPG", "cafe\u0301/deep/er/c.png", "dog/d.jpeg"]
    junk = [
        "dog/._d.jpeg",
        "dog/Thumbs.db",
        "dog/@eaDir/d.jpeg/SYNOPHOTO_THUMB_M.jpg",
        ".DS_Store",
        "__MACOSX/dog/d.jpeg",
        "dog/.ipynb_checkpoints/d.jpeg",
    ]
    for name in kept + junk:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "empty").mkdir()
    os.symlink(tmp_path, tmp_path / "dog/loop")
    os.symlink(tmp_path / "dog", tmp_path / "hound")
    paths, labels = lt.class_folders(tmp_path)
    assert paths == [tmp_path / name for name in (*kept, "hound/d.jpeg")]
    assert labels == ["caf\u00e9", "caf\u00e9", "dog", "hound"]
    with pytest.raises(FileNotFoundError, match="no folder"):
        lt.class_folders(tmp_path / "absent")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_name_that_is_not_utf8_becomes_text(tmp_path):
    (folder := tmp_path / os.fsdecode("café".encode("latin-1"))).mkdir()
    (folder / "a.png").touch()
    assert lt.class_folders(tmp_path) == ([folder / "a.png"], ["caf\\xe9"])


@pytest.mark.parametrize(
    "folders",
    [
        "train/cat train/dog test/cat test/dog",
        "Training/cat Training/dog Validation/cat",
        "seg_train/cat seg_test/cat seg_pred",
        "train2017 val2017",
        "train/cat train/dog test",
        "train/cat train/dog",
        "train/good test/good test/crack ground_truth/crack",
        "train/cat test/cat plots samples figures",
    ],
)
def test_splits_are_not_classes(folders, tmp_path):
    with pytest.raises(ValueError, match=r"such as .*(?i:train)"):
        lt.class_folders(make_folders(tmp_path, folders))


@pytest.mark.parametrize(
    "folders",
    [
        "bus train",
        "train",
        "invalid valid",
        "Images Videos",
        "bus/old train/old train/new",
        "cat dog fox test_tube/a train_station/b",
    ],
)
def test_classes_may_have_such_names(folders, tmp_path):
    _, labels = lt.class_folders(make_folders(tmp_path, folders))
    assert set(labels) == {folder.split("/")[0] for folder in folders.split()}


def test_the_outer_folders_are_the_classes(tmp_path):
    make_folders(tmp_path, "cat/day cat/night dog/day dog/night")
    assert lt.class_folders(tmp_path)[1] == ["cat", "cat", "dog", "dog"]


def test_masks_beside_images_are_neither_a_class_nor_its_images(tmp_path):
    with pytest.raises(ValueError, match="masks"):
        lt.class_folders(make_folders(tmp_path / "flat", "images masks"))
    root = make_folders(tmp_path / "nested", "cat/images cat/masks dog/images dog/masks masks")
    assert lt.class_folders(root)[0] == [
        root / name / "1.png" for name in ("cat/images", "dog/images", "masks")
    ]


def test_two_spellings_of_a_folder_are_refused_until_kept_apart(tmp_path):
    if len(list(make_folders(tmp_path, "cat CAT").iterdir())) == 1:
        pytest.skip("this file system ignores case")
    with pytest.raises(ValueError, match=r"'CAT' and 'cat'.*exact_labels"):
        lt.class_folders(tmp_path)
    assert lt.class_folders(tmp_path, exact_labels=True)[1] == ["CAT", "cat"]


def test_images_in_no_class_are_left_out_only_if_they_are_few(tmp_path):
    with pytest.warns(UserWarning, match="1.png"):
        assert lt.class_folders(make_folders(tmp_path, "cat dog ."))[1] == ["cat", "dog"]
    with pytest.raises(ValueError, match="no class folder"):
        lt.class_folders(make_folders(tmp_path, ".", "2.png"))


def test_a_report_among_the_data_is_no_class(tmp_path):
    make_folders(tmp_path, "cat dog out runs/quick")
    for name in ("report.md", "results.json"):
        make_folders(tmp_path, "out runs/quick", name)
    assert lt.class_folders(tmp_path)[1] == ["cat", "dog"]
    assert len(find_images([tmp_path])) == 2
    assert find_images([tmp_path / "out"]) == [tmp_path / "out/1.png"]


def test_feature_files_in_class_folders(tmp_path):
    make_folders(make_folders(tmp_path, "normal tumour", "slide.H5"), "normal previews")
    paths, labels = labelled_files(tmp_path, FEATURE_FILES)
    assert (paths, labels) == (
        [tmp_path / "normal/slide.H5", tmp_path / "tumour/slide.H5"],
        ["normal", "tumour"],
    )


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        ("train", "test", ""),
        ("train", "val", ""),
        ("Training", "Testing", ""),
        ("train", "test", "valid/cat train_augmented/cat"),
        ("train", "validation", "test"),
    ],
)
def test_a_given_split_is_found(train, test, others, tmp_path):
    make_folders(tmp_path, f"{train}/cat {train}/dog {test}/dog {others}")
    dataset = read_dataset(tmp_path, "voc2007")
    [(_, test_part)] = dataset.partitions
    assert dataset.classes == ["cat", "dog"]
    assert (test_part.paths, test_part.labels.tolist()) == ([tmp_path / test / "dog/1.png"], [1])


@pytest.mark.parametrize("name", ["Images", "Partitions", "JPEGImages"])
@pytest.mark.parametrize("expected", ["mit67", "sun397", "voc2007"])
def test_a_class_does_not_make_a_benchmark(name, expected, tmp_path):
    dataset = read_dataset(make_folders(tmp_path, f"{name} Text"), expected)
    assert (dataset.name, dataset.classes) == ("folders", [name, "Text"])
