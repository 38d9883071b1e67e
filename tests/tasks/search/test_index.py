import importlib.util
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import average_precision_score

import lasc_torch as lt
from lasc_torch.tasks.search.describing import Coder
from tests.helpers import close


def small_index(**more):
    return lt.ImageIndex(lt.DenseSIFT((4,)), lt.LASC(128, 4, 4), **more)


@pytest.fixture
def photos(stripes, tmp_path):
    return lt.class_folders(shutil.copytree(stripes / "train", tmp_path / "photos"))[0]


def test_without_reranking_search_gives_the_cosines_of_the_codes(photos, stripes):
    index = small_index().fit(photos[:10]).add(photos[10:])
    queries, _ = lt.class_folders(stripes / "test")
    cosines = index.transform(queries).astype(float) @ index.transform(photos).T
    scores, rows = index.search(queries, k=4, rerank=0)
    assert isinstance(rows, np.ndarray)
    assert index.names_ == list(map(str, photos))
    close(scores, -np.sort(-cosines)[:, :4], 1e-3)
    close(scores, np.take_along_axis(cosines, rows, 1), 1e-3)


def test_an_image_is_there_once_by_whatever_path(photos, tmp_path, monkeypatch):
    index = small_index().fit([*photos, photos[0]])
    (tmp_path / "link").symlink_to(photos[0].parent)
    monkeypatch.chdir(photos[0].parent)
    monkeypatch.delattr(Coder, "records")
    assert len(index.add([photos[0].name, tmp_path / "link" / photos[1].name]).names_) == len(photos)


def test_an_edited_file_is_encoded_again(photos):
    index = small_index().fit(photos[:-1])
    shutil.copy(photos[-1], photos[0])
    os.utime(photos[0], (1, 1))
    scores, rows = index.add(photos[:-1]).search(photos[-1:], k=1)
    assert index.names_ == [*map(str, photos[1:-1]), str(photos[0])]
    assert (rows.item(), round(scores.item(), 2)) == (len(photos) - 2, 1)


def test_remove_takes_files_that_are_gone_folders_and_names(photos):
    index = small_index().fit(photos).add([np.random.default_rng(0).random((60, 60))])
    with pytest.raises(ValueError, match="not in the index"):
        index.remove([photos[0], str(photos[0].parent)[:-1]])
    photos[-1].unlink()
    index.remove([photos[-1], photos[0].parent, index.names_[-1]])
    assert index.names_ == list(map(str, photos[6:-1]))
    assert index.search(photos[6:-1], k=1)[1].flatten().tolist() == list(range(11))


@pytest.mark.parametrize("path", ["", Path(""), "/", "//", Path("/")])
def test_a_variable_that_was_never_set_removes_nothing(path, photos, monkeypatch):
    index = small_index().fit(photos)
    monkeypatch.chdir(photos[0].parent)
    with pytest.raises(ValueError, match="empty path"):
        index.remove([photos[-1], path])
    assert index.remove(["."]).names_ == list(map(str, photos[6:]))


@pytest.mark.parametrize(
    ("name", "value"), [("value_range", (0, 100)), ("max_size", 30), ("bands", [0]), ("power", 0.3)]
)
def test_codes_of_two_settings_are_never_mixed(name, value, photos, tmp_path):
    lt.save(small_index().fit(photos[:6]), tmp_path / "index")
    index = lt.load(tmp_path / "index")
    owner = index.encoder_ if name == "power" else index
    earlier = getattr(owner, name)
    setattr(owner, name, value)
    for change in (lambda: index.add(photos), lambda: lt.save(index, tmp_path / "other")):
        with pytest.raises(ValueError, match=name):
            change()
    setattr(owner, name, earlier)
    assert len(index.set_params(progress=False, encoder__n_subspaces=9).add(photos).names_) == 18


def test_images_added_after_loading_are_read_with_the_range_that_fit_learnt(photos, tmp_path):
    twelve_bits = [16 * lt.load_image(path).numpy().astype(np.uint16) for path in photos]
    index = small_index().fit(twelve_bits[:9])
    lt.save(index, tmp_path / "index")
    lt.save(lt.load(tmp_path / "index").add(twelve_bits).remove(twelve_bits[:1]), tmp_path / "index")
    scores, rows = lt.load(tmp_path / "index").search(twelve_bits[1:])
    assert rows[:, 0].tolist() == list(range(17))
    close(scores, index.add(twelve_bits).remove(twelve_bits[:1]).search(twelve_bits[1:])[0], 1e-3)


def test_queries_may_have_another_range_but_not_another_encoder(photos):
    index = small_index().fit(photos)
    twelve_bits = [16 * lt.load_image(path).numpy().astype(np.uint16) for path in photos]
    scores, rows = index.set_params(value_range=(0, 16 * 255)).search(twelve_bits, k=1)
    assert (rows.flatten().tolist(), scores.min().round(2)) == (list(range(18)), 1)
    index.encoder_.power = 0.3
    with pytest.raises(ValueError, match="power"):
        index.search(twelve_bits)


def test_names_that_are_not_utf_8(photos, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    photos[0] = photos[0].rename(folder / os.fsdecode(b"\xff.png"))
    lt.save(small_index().fit(photos), folder / "index")
    # The second approximate search reads the clusters that the first has stored.
    for approximate in (False, True, True) if importlib.util.find_spec("faiss") else (False,):
        index = lt.load(folder / "index")
        assert index.names_[index.search(photos[:1], 1, approximate=approximate)[1].item()] == str(photos[0])
    lt.save(index.remove([folder]), folder / "index")
    assert lt.load(folder / "index").names_ == list(map(str, photos[1:]))


def test_an_unreadable_image_leaves_the_index_as_it_was(photos):
    index = small_index().fit(photos[:10])
    photos[-1].write_text("no image")
    for change in (index.add, index.fit):
        with pytest.raises(lt.UnreadableImageError, match=photos[-1].name):
            change([*photos[10:], "missing.png"])
    assert index.names_ == list(map(str, photos[:10]))


def test_a_failure_while_encoding_leaves_the_index_as_it_was(photos, monkeypatch):
    index = small_index().fit(photos[:10])
    monkeypatch.delattr(Coder, "records")
    for change in (index.add, index.fit):
        with pytest.raises(AttributeError):
            change(photos[10:])
    assert index.names_ == list(map(str, photos[:10]))


def test_save_load_move_and_pickle(photos, tmp_path):
    index = small_index(max_size=50).fit(photos[:10])
    lt.save(index, tmp_path / "first")
    loaded = lt.load((tmp_path / "first").rename(tmp_path / "moved")).add(photos[10:])
    assert len(lt.load(tmp_path / "moved").names_) == 10
    written = (tmp_path / "moved/model.safetensors").stat().st_ino
    lt.save(loaded, tmp_path / "moved")
    assert (tmp_path / "moved/model.safetensors").stat().st_ino == written
    expected = index.add(photos[10:]).search(photos)
    for other in (lt.load(tmp_path / "moved"), pickle.loads(pickle.dumps(loaded))):
        assert other.names_ == index.names_
        np.testing.assert_allclose(other.search(photos), expected, atol=1e-6)
    assert len(clone(loaded).fit(photos[:7]).names_) == 7
    with pytest.raises(ValueError, match="load the folder"):
        lt.load(tmp_path / "moved/model.safetensors").search(photos)


def test_codes_of_two_dictionaries_are_never_mixed(photos, tmp_path):
    stale = small_index().fit(photos[:6])
    lt.save(stale, tmp_path / "index")
    lt.save(small_index().fit(photos[6:]), tmp_path / "index")
    with pytest.raises(OSError, match="built again after"):
        lt.save(stale.add(photos), tmp_path / "index")
    assert lt.load(tmp_path / "index").names_ == list(map(str, photos[6:]))


def test_the_users_own_files_are_not_written_over(photos):
    index = small_index().fit(photos)
    for path in (photos[0], photos[0].parent):
        with pytest.raises(FileExistsError, match="cannot write"):
            lt.save(index, path)


def test_evaluate_against_scikit_learn(photos):
    index = small_index().fit(photos)
    is_true = np.random.default_rng(0).random((18, 18)) < 0.3
    np.fill_diagonal(is_true, False)
    codes = index.transform(photos)
    others = ~np.eye(18, dtype=bool)
    cosines = (codes @ codes.astype(np.float16).T)[others].reshape(18, 17)
    truth = is_true[others].reshape(18, 17)
    in_order = np.take_along_axis(truth, np.argsort(-cosines), 1)
    expected = {f"recall_at_{k}": in_order[:, :k].any(1).mean() for k in (1, 5, 10)}
    expected["mean_average_precision"] = average_precision_score(truth, cosines, average="samples")
    assert index.evaluate(photos, list(map(np.flatnonzero, is_true)), rerank=0) == pytest.approx(expected)
    with pytest.warns(UserWarning, match="1 of 2"):
        assert index.evaluate(photos[:2], [[], [1]])["recall_at_1"] == 1


def test_evaluate_measures_the_order_that_search_gives(photos, stripes):
    index = small_index().fit(photos)
    queries, _ = lt.class_folders(stripes / "test")
    rows = index.search(queries, k=10)[1]
    assert (rows != index.search(queries, k=10, rerank=0)[1]).any()
    rankings = index.rankings(queries, rows[:, 3:4])
    assert [(each.rows, each.ranks) for each in rankings.values()] == [
        (found, [4]) for found in rows.tolist()
    ]


def test_the_codes_are_a_row_a_name_and_cannot_be_written(photos, tmp_path):
    index = small_index().fit(photos[:10]).add(photos[10:]).remove(photos[3:5])
    for _ in ("in memory", "mapped"):
        close(index.codes_.copy(), index.transform(index.names_), 1e-3)
        with pytest.raises(ValueError, match="read-only"):
            index.codes_[0] = 0
        lt.save(index, tmp_path / "index")
    with pytest.raises(AttributeError):
        index.codes_ = None
    assert index.remove(index.names_).codes_.shape == (0, 32)


def test_a_match_whose_file_is_gone_says_so(photos):
    index = small_index().fit(photos)
    query = lt.load_image(photos[0])
    photos[0].unlink()
    with pytest.warns(UserWarning, match=f"gone: 1, such as {photos[0]}"):
        assert index.search([query], k=1)[1].item() == 0


def test_errors_name_the_remedy(photos, monkeypatch):
    with pytest.raises(NotFittedError):
        small_index().search(photos)
    index = small_index().fit(photos[:2])
    with pytest.raises(ValueError, match=r"k=5.* 2 "):
        index.search(photos)
    with pytest.raises(TypeError, match="list"):
        index.search(photos[0], k=1)
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(ImportError, match="extra 'cpu'"):
        index.search(photos, k=1, approximate=True)


@pytest.mark.slow
def test_the_default_finds_places_on_the_other_side_of_the_path(data):
    walk, other_walk = (
        sorted((data / "gardens_point" / name).iterdir())[::25] for name in ("day_right", "day_left")
    )
    index = lt.ImageIndex().fit(walk)
    assert index.encoder_.out_features == 1536
    assert index.search(other_walk, k=1)[1].flatten().tolist() == list(range(8))


@pytest.mark.slow
@pytest.mark.parametrize("n_images", [1, 3, 6])
def test_a_dictionary_of_a_few_pictures_knows_their_copies(n_images, data):
    folders = sorted((data / "land_use/train").iterdir())[::3][:n_images]
    pictures = [lt.load_image(min(folder.iterdir())) for folder in folders]
    index = lt.ImageIndex().fit(pictures)
    cosines, rows = index.search([each[:, 3:-3, 3:-3] for each in pictures], k=1, rerank=0)
    assert rows.flatten().tolist() == list(range(n_images))
    assert cosines.min() > 0.8
