"""A library that changes: moves, `sync`, growth, and work that is cut short."""

import os
import shutil
import signal

import numpy as np
import pytest

import lasc_torch as lt
from lasc_torch.data.folders import find_images
from lasc_torch.tasks.search.describing import Coder
from tests.tasks.search.faults import needs_fork, started
from tests.tasks.search.pictures import (
    assert_codes_are_those_of_the_files,
    decoded,
    leaves,
    small_index,
    write_leaves,
)

pytestmark = pytest.mark.filterwarnings("error:.*(absent or empty|outgrown|are gone)")


def names(paths):
    return list(map(str, paths))


@pytest.fixture
def library(tmp_path):
    """`library/photos/{a,b}` with four files each, and `library/index`."""
    photos = tmp_path / "library/photos"
    paths = write_leaves(photos / "a", range(4)) + write_leaves(photos / "b", range(4, 8))
    lt.save(small_index().fit(paths).sync(photos), photos.parent / "index")
    return photos.parent


def copy_without_times(source, target):
    return shutil.copytree(source, target, copy_function=shutil.copy)


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree, copy_without_times])
def test_photos_that_move_with_their_index_are_found_and_not_added_twice(carry, library, tmp_path):
    there = carry(library, tmp_path / "deeper/still/library")
    paths = sorted(there.glob("photos/*/*"))
    for _ in ("as moved", "as saved there"):
        index = lt.load(there / "index")
        assert index.names_ == names(paths)
        with decoded() as read:
            assert index.add(paths).sync().names_ == names(paths)
        assert not read
        lt.save(index, there / "index")


def test_an_index_that_moves_alone_keeps_to_its_photos_beside_others_of_the_same_names(library, tmp_path):
    for seed, path in enumerate(write_leaves(tmp_path / "other/photos/a", range(4))):
        leaves(20 + seed).save(path)
    moved = shutil.move(library / "index", tmp_path / "other")
    assert lt.load(moved).names_ == names(sorted(library.glob("photos/*/*")))


def test_links_move_with_the_index_and_photos_elsewhere_stay(library, tmp_path):
    outside = write_leaves(tmp_path / "disk", range(8, 10))
    (library / "photos/link.png").symlink_to(outside[0])
    lt.load(library / "index").sync().add(outside[1:], save_to=library / "index")
    (tmp_path / "deeper").mkdir()
    there = library.rename(tmp_path / "deeper/library")
    with decoded() as read:
        assert lt.load(there / "index").sync().names_[8:] == names([there / "photos/link.png", outside[1]])
    assert not read


def test_sync_decodes_only_what_it_has_not_seen(library):
    photos, index = library / "photos", lt.load(library / "index")
    (photos / "a/000.png").unlink()
    (photos / "a/001.png").rename(photos / "renamed.png")
    os.utime(photos / "a/002.png", (1, 1))
    leaves(30).save(photos / "a/003.png")
    (photos / "b").rename(photos / "c")
    shutil.copy(photos / "c/004.png", photos / "c/copy.png")
    shutil.copy(*write_leaves(photos, [31]), photos / "twin.png")
    with decoded() as read:
        index.sync(photos, save_to=library / "index")
    assert sorted(read) == ["003.png", "031.png"]
    assert index.names_[:3] == names([photos / "renamed.png", photos / "a/002.png", photos / "c/004.png"])
    assert sorted(index.names_) == sorted(names(photos.rglob("*.png")))
    assert_codes_are_those_of_the_files(index)
    with decoded() as read:
        assert lt.load(library / "index").sync().names_ == index.names_
    assert not read


def test_files_that_exchange_their_names_exchange_their_codes(library):
    first, second, spare = (library / "photos/a" / name for name in ("000.png", "001.png", "spare"))
    for old, new in ((first, spare), (second, first), (spare, second)):
        old.rename(new)
    with decoded() as read:
        index = lt.load(library / "index").sync()
    assert not read
    assert_codes_are_those_of_the_files(index)


def test_sync_follows_links_and_their_targets(tmp_path):
    targets, album = write_leaves(tmp_path / "objects", range(6)), tmp_path / "album"
    album.mkdir()
    links = [album / path.name for path in targets[:5]]
    for link, target in zip(links, targets, strict=False):
        link.symlink_to(target)
    index = small_index().fit(links)
    links[0] = links[0].rename(album / "renamed.png")
    links[1].unlink()
    links[1].symlink_to(targets[1].rename(targets[1].with_name("moved.png")))
    links[2].unlink()
    shutil.copy(targets[2], links[2])
    links[3].unlink()
    links[3].symlink_to(targets[5])
    links[4].unlink()
    with decoded() as read:
        assert index.sync(album).names_ == names(links[:4])
    assert read == ["003.png"]
    assert_codes_are_those_of_the_files(index)


def test_sync_knows_a_folder_by_either_of_its_paths(library, tmp_path):
    (tmp_path / "link").symlink_to(library / "photos")
    paths = sorted(tmp_path.glob("link/*/*"))
    index = small_index().fit(paths)
    paths[0].unlink()
    assert index.sync(library / "photos").names_ == names(paths[1:])


def test_a_folder_that_moved_alone_is_followed_to_where_it_is_named(library, tmp_path):
    there = (library / "photos").rename(tmp_path / "pictures")
    with decoded() as read:
        assert lt.load(library / "index").sync(there).sync().names_ == names(sorted(there.glob("*/*")))
    assert not read


@pytest.mark.parametrize("is_left_empty", [False, True])
def test_an_unmounted_folder_empties_nothing(is_left_empty, library, tmp_path):
    index = lt.load(library / "index")
    before = index.names_
    (library / "photos").rename(tmp_path / "unmounted")
    if is_left_empty:
        (library / "photos").mkdir()
    for folder in (None, library / "photos", ""):
        with pytest.raises(ValueError, match="nothing was changed"):
            index.sync(folder)
    assert index.sync(write_leaves(tmp_path / "other", [9])[0].parent).names_[:8] == before
    with pytest.warns(UserWarning, match="its 8 images stay"):
        assert len(index.sync().names_) == 9


@pytest.mark.parametrize(("left", "n_rows"), [("a mount point", 8), ("a link to nowhere", 8), ("nothing", 4)])
def test_a_folder_within_is_spared_if_it_may_be_a_disk(left, n_rows, library, recwarn):
    inner = library / "photos/b"
    shutil.rmtree(inner)
    if left != "nothing":
        inner.mkdir() if left == "a mount point" else inner.symlink_to(library / "disk")
    assert len(lt.load(library / "index").sync().names_) == n_rows
    assert any("its 4 images stay" in str(each.message) for each in recwarn) == (n_rows == 8)


def test_sync_keeps_a_hidden_file_and_pixels_and_forgets_a_removed_folder(library):
    hidden = write_leaves(library / "photos/.hidden", [9, 10])
    index = lt.load(library / "index").add([hidden[0], leaves(11)])
    assert len(index.sync().names_) == 10
    with pytest.raises(ValueError, match="follows no folder"):
        index.remove([library / "photos"]).sync()


def test_an_unreadable_file_stops_a_sync_unless_it_is_to_be_skipped(library):
    index, new = lt.load(library / "index"), write_leaves(library / "photos", [9, 10])
    new[1].write_bytes(new[1].read_bytes()[:200])
    (library / "photos/a/000.png").unlink()
    with pytest.raises(lt.UnreadableImageError, match=r"010\.png"):
        index.sync()
    assert index.names_ == lt.load(library / "index").names_
    with pytest.warns(UserWarning, match=r"skipped.*010\.png"):
        assert index.sync(skip_unreadable=True).names_[7:] == names(new[:1])


@pytest.mark.parametrize("most_encoded_again", [1500, 10])
def test_a_small_index_refits_each_time_it_has_grown_threefold(most_encoded_again, tmp_path, monkeypatch):
    monkeypatch.setattr("lasc_torch.tasks.search.refitting.MOST_ENCODED_AGAIN", most_encoded_again)
    paths = write_leaves(tmp_path / "photos", range(18))
    lt.save(small_index().fit(paths[:2]), tmp_path / "index")
    refits = []
    for count in (5, 6, 17, 18) if most_encoded_again > 18 else (5, 6, 18):
        index = lt.load(tmp_path / "index")
        first = index.codes_[0].copy()
        lt.save(index.add(paths[:count]), tmp_path / "index")
        refits += [count] * (not np.allclose(first, index.codes_[0], atol=2e-3))
    index = lt.load(tmp_path / "index")
    assert (refits, index.names_) == ([6, 18], names(paths))
    np.testing.assert_allclose(index.codes_, small_index().fit(paths).codes_, atol=2e-3)
    assert len(list((tmp_path / "index").glob("codes-*"))) == 1


def test_a_refit_describes_each_image_once(tmp_path):
    class Counting(lt.Features):
        out_features, n_described = 3, 0

        def describe(self, images):
            self.n_described += len(images)
            maps = lt.Bags.from_maps(images[:, :, ::8, ::8])
            return maps.values.view(len(images), -1, 3), maps.xy[:64]

    paths = write_leaves(tmp_path, range(40))
    index = lt.ImageIndex(Counting(), lt.LASC(3, 4, 2)).fit(paths[:5]).add(paths)
    assert (index.n_fitted_, index.features_.n_described) == (40, 5 + 40)


@pytest.mark.parametrize(
    "why", ["refit=False", "a fitted encoder", "pixels", "a file is gone", "it is large"]
)
def test_the_dictionary_stays(why, tmp_path, monkeypatch, recwarn):
    paths = write_leaves(tmp_path, range(12))
    index = small_index(refit=why != "refit=False").fit(
        [*paths[:2], leaves(2) if why == "pixels" else paths[2]]
    )
    if why == "a fitted encoder":
        index.set_params(encoder=index.encoder_).fit(paths[:3])
    if why == "a file is gone":
        paths[0].unlink()
    if why == "it is large":
        monkeypatch.setattr("lasc_torch.tasks.search.refitting.MOST_ENCODED_AGAIN", 2)
    before = index.codes_.copy()
    assert (index.add(paths[3:]).codes_[:3] == before).all()
    assert len(index.names_) == 12
    if why == "a file is gone":
        assert "outgrown" in str(recwarn.pop(UserWarning).message)
        assert index.sync(tmp_path).n_fitted_ == 11


@pytest.mark.parametrize("refitter_saves_first", [True, False])
def test_a_refit_costs_no_other_writer_its_changes(refitter_saves_first, tmp_path):
    paths, home = write_leaves(tmp_path / "photos", range(12)), tmp_path / "index"
    lt.save(small_index().fit(paths[:3]), home)
    refitter, other = lt.load(home).add(paths[3:10]), lt.load(home).add(paths[10:]).remove(paths[:1])
    for writer in (refitter, other, refitter) if refitter_saves_first else (other, refitter, other):
        lt.save(writer, home)
    for index in (refitter, other, lt.load(home)):
        assert sorted(index.names_) == names(paths[1:])
        assert index.n_fitted_ >= 10
        assert_codes_are_those_of_the_files(index)


def test_pixels_that_another_writers_dictionary_cannot_take_are_refused_and_kept(tmp_path):
    paths, home = write_leaves(tmp_path / "photos", range(9)), tmp_path / "index"
    lt.save(small_index().fit(paths[:3]), home)
    late = lt.load(home).add([leaves(20)])
    lt.load(home).add(paths, save_to=home)
    with pytest.raises(OSError, match="another dictionary"):
        lt.save(late, home)
    assert (len(late.names_), lt.load(home).names_) == (4, names(paths))


def ending_at_the_last_batch(monkeypatch, end):
    """Of 20 images, 19 are encoded."""
    records = Coder.records

    def cut_short(*arguments):
        for count, block in enumerate(records(*arguments)):
            yield end() if count == 19 else block

    monkeypatch.setattr("lasc_torch.data.images.loading.MOST_IN_A_BATCH", 1)
    monkeypatch.setattr(Coder, "records", cut_short)


def test_an_interrupted_add_keeps_its_work(library, monkeypatch):
    index, new = lt.load(library / "index"), write_leaves(library / "photos", range(10, 30))
    ending_at_the_last_batch(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        index.add(new)
    monkeypatch.undo()
    assert index.names_[8:] == names(new[:19])
    assert_codes_are_those_of_the_files(index)
    assert index.add(new).n_fitted_ == 28


@needs_fork
def test_a_killed_add_has_saved_its_work(library, monkeypatch):
    index, new = lt.load(library / "index", "cpu"), write_leaves(library / "photos", range(10, 30))
    ending_at_the_last_batch(monkeypatch, lambda: os.kill(os.getpid(), signal.SIGKILL))
    monkeypatch.setattr("lasc_torch.tasks.search.upkeep._WORK_FOR_A_SAVE", 0)
    writer = started(lambda: index.add(new, save_to=library / "index"))
    writer.join(60)
    monkeypatch.undo()
    assert writer.exitcode == -signal.SIGKILL
    assert lt.load(library / "index").names_[8:] == names(new[:19])
    assert_codes_are_those_of_the_files(lt.load(library / "index"))


def test_an_add_goes_on_with_the_dictionary_that_another_writer_saves_meanwhile(library, monkeypatch):
    home, mine, theirs = (
        library / "index",
        *(write_leaves(library / "photos", each) for each in (range(10, 14), range(20, 40))),
    )
    index = lt.load(home)
    lt.load(home).add(theirs, save_to=home)
    monkeypatch.setattr("lasc_torch.data.images.loading.MOST_IN_A_BATCH", 1)
    index.add(mine, save_to=home)
    assert lt.load(home).names_[8:] == names(theirs + mine)
    assert_codes_are_those_of_the_files(lt.load(home))


@pytest.fixture
def respell(monkeypatch):
    """Rename as on a disk that ignores case: both names lead to the file, and `realpath` keeps either."""
    listdir, old_names = os.listdir, set()

    def rename(path, name):
        path.rename(path.with_name(name))
        path.symlink_to(name)
        old_names.add(path.name)

    monkeypatch.setattr(os, "listdir", lambda folder: sorted(set(listdir(folder)) - old_names))
    monkeypatch.setattr(os.path, "realpath", lambda path, strict=False: os.path.abspath(path))
    return rename


@pytest.mark.parametrize(("old", "new"), [("a", "A"), ("b/005.png", "005.PNG")])
def test_another_spelling_of_a_name_is_no_other_file(old, new, library, respell):
    index = lt.load(library / "index")
    before = index.names_
    respell(library / "photos" / old, new)
    listed = find_images([library / "photos"])
    assert len(set(names(listed)) - set(before)) > 0
    with decoded() as read:
        assert index.sync().names_ == index.add(listed).names_ == before
    assert not read
    assert small_index().fit([*before, *listed]).names_ == before


def test_a_file_that_is_held_under_two_spellings_is_no_copy_of_itself(library, respell):
    index, photos = lt.load(library / "index"), library / "photos"
    index.add(
        [shutil.copy(photos / "a/000.png", photos / "a/000.PNG"), shutil.copy(photos / "a/000.png", photos)]
    )
    respell(photos / "a/000.png", "000.PNG")
    assert index.duplicates()[0].tolist() == [[0, 9]]
    assert len(index.sync().names_) == 9


def test_hard_links_in_two_folders_are_two_files(library):
    os.link(library / "photos/a/000.png", library / "photos/b/000.png")
    assert lt.load(library / "index").sync().duplicates()[0].tolist() == [[0, 8]]
