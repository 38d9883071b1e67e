import pytest

from lasc_torch.tasks.defects.folders import good_images


def _given(root, folders, arguments):
    for folder in folders.split():
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "0.png").touch()
    return [root / argument for argument in arguments.split()]


@pytest.mark.parametrize(
    "folders",
    ["OK NG", "Good Bad", "ok_front def_front", "good crack", "ok not_ok", "Non-Defective Defective", "a NG"],
)
@pytest.mark.parametrize("how", ["parent", "one by one", "files"])
def test_good_beside_bad_is_refused(folders, how, tmp_path):
    files = " ".join(f"{folder}/0.png" for folder in folders.split())
    paths = _given(tmp_path, folders, {"parent": ".", "one by one": folders, "files": files}[how])
    with pytest.raises(ValueError, match="--all-good") as refusal:
        good_images(paths)
    assert f"such as {tmp_path / folders.split()[0]}," in str(refusal.value)


@pytest.mark.parametrize(
    ("folders", "arguments"),
    [
        ("a/OK b/NG", "a/OK b/NG"),
        ("a/OK b/OK b/NG", "."),
        ("a a/rejects", "a"),
        ("train/good test/good test/bent", "."),
    ],
)
def test_so_it_is_at_any_depth(folders, arguments, tmp_path):
    with pytest.raises(ValueError, match="--all-good"):
        good_images(_given(tmp_path, folders, arguments))


@pytest.mark.parametrize(
    ("folders", "arguments"),
    [
        ("a/train/good b/train/OK", "a/train/good b/train/OK"),
        ("a/good b/good", "."),
        ("a/good b", "a/good b"),
        ("bottles_ok caps_defect_free lids", "."),
        ("good good_2", "good good_2"),
        ("good/monday good/tuesday", "good"),
        ("defects/a/good defects/b/good", "defects"),
        ("defects/bottles defects/caps", "defects"),
        ("defects/bottles defects/caps/good", "defects/bottles defects/caps/good"),
        ("looks rings okra", "."),
    ],
)
def test_several_products_good_folders_go_together(folders, arguments, tmp_path):
    assert len(good_images(_given(tmp_path, folders, arguments))) == len(folders.split())
