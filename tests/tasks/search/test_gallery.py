"""The catalogue, the store and both searches, on generated codes."""

import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from lasc_torch.tasks.search.catalog import Change
from lasc_torch.tasks.search.gallery import Gallery
from tests.helpers import blobs, close

WIDTH = 8


def add(gallery, codes, first=0):
    names = [str(first + number) for number in range(len(codes))]
    gallery.change(Change(names, names, [""] * len(names)), codes)
    return gallery


def opened(folder):
    gallery = Gallery(WIDTH)
    gallery.open(folder)
    return gallery


def unit_codes(n, seed=0):
    return F.normalize(blobs(n, WIDTH, seed)).half()


def assert_holds(gallery, codes, numbers, k=3, **how):
    """A search gives what float64 gives on just these rows of `codes`."""
    assert gallery.names == [str(number) for number in numbers]
    queries = unit_codes(7, seed=9).float()
    expected = queries.double() @ codes[list(numbers)].double().T
    scores, rows = gallery.search(queries, k, **how)
    close(scores, expected.topk(k).values, 1e-6)
    close(expected.gather(1, rows), scores, 1e-6)
    assert all(len(set(found)) == k for found in rows.tolist())


@given(
    st.lists(st.sampled_from([1, 63, 64, 130, 900]), min_size=1, max_size=3),
    st.floats(0, 0.9),
    st.floats(0, 1),
)
def test_exact_search_over_blocks_and_tiles_with_vacant_slots(sizes, removed_share, k_share):
    codes = unit_codes(sum(sizes))
    gallery = Gallery(WIDTH)
    for block in codes.split(sizes):
        add(gallery, block, first=len(gallery))
    removed = torch.randperm(len(codes))[: int(removed_share * len(codes))].tolist()
    gallery.change(Change(removed=list(map(str, removed))))
    kept = sorted(set(range(len(codes))) - set(removed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lasc_torch.tasks.search.exact.tile_rows", lambda *_: 25)
        patch.setattr("lasc_torch.tasks.search.exact._MOST_QUERIES", 4)
        for k in (1, max(1, round(k_share * len(kept)))):
            assert_holds(gallery, codes, kept, k)


def test_autocast_changes_no_score():
    codes = unit_codes(100)
    with torch.autocast("cpu", torch.bfloat16):
        assert_holds(add(Gallery(WIDTH), codes), codes, range(100))


@pytest.mark.parametrize("n_queries", [1, 3, 40])
@pytest.mark.parametrize("autocast", [False, True])
def test_any_number_of_queries_gets_the_scores_of_float64_on_long_codes(n_queries, autocast):
    codes, queries = F.normalize(blobs(1500, 1536, 0)).half(), F.normalize(blobs(n_queries, 1536, 1)).float()
    expected = queries.double() @ codes.double().T
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        scores, rows = add(Gallery(1536), codes).search(queries, 5)
    close(scores, expected.topk(5).values, 2e-6)
    close(expected.gather(1, rows), scores, 2e-6)


def test_saving_again_only_appends(tmp_path):
    codes = unit_codes(110)
    add(Gallery(WIDTH), codes[:100]).save(tmp_path)
    inode = (tmp_path / "0.codes").stat().st_ino
    reader = opened(tmp_path)
    add(opened(tmp_path), codes[100:], first=100).save(tmp_path)
    assert (tmp_path / "0.codes").stat().st_ino == inode
    assert (tmp_path / "0.codes").read_bytes() == codes.numpy().tobytes()
    assert_holds(opened(tmp_path), codes, range(110))
    assert_holds(reader, codes, range(100))


def test_the_room_of_removed_codes_comes_back_and_no_writer_loses_by_it(tmp_path):
    codes = unit_codes(101)
    remover = add(Gallery(WIDTH), codes[:100])
    remover.save(tmp_path)
    adder = add(opened(tmp_path), codes[100:], first=100)
    remover.change(Change(removed=[str(number) for number in range(60)]))
    remover.save(tmp_path)
    assert [path.stat().st_size for path in tmp_path.glob("*.codes")] == [40 * WIDTH * 2]
    adder.save(tmp_path)
    for gallery in (adder, opened(tmp_path)):
        assert_holds(gallery, codes, range(60, 101))


def test_two_writers_that_add_one_image_leave_it_once(tmp_path):
    codes = unit_codes(6)
    add(Gallery(WIDTH), codes[:5]).save(tmp_path)
    writers = [add(opened(tmp_path), codes[5:], first=5) for _ in range(2)]
    for writer in writers:
        writer.save(tmp_path)
    assert_holds(opened(tmp_path), codes, range(6))


def test_another_store_is_replaced_and_not_extended(tmp_path):
    codes = unit_codes(20)
    add(Gallery(WIDTH), codes[:10]).save(tmp_path)
    add(Gallery(WIDTH), codes[10:], first=10).save(tmp_path)
    assert_holds(opened(tmp_path), codes, range(10, 20))


@pytest.mark.parametrize("name", ["0.codes", "0.journal", "state.json"])
@pytest.mark.parametrize(
    "harm", [lambda path: path.write_bytes(path.read_bytes()[:-3]), lambda path: path.unlink()]
)
def test_a_file_that_is_cut_short_or_missing_is_named(name, harm, tmp_path):
    add(Gallery(WIDTH), unit_codes(5)).save(tmp_path)
    harm(tmp_path / name)
    with pytest.raises((ValueError, OSError), match=f"{name}.*build it again"):
        opened(tmp_path)


def test_approximate_search(tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr("lasc_torch.tasks.search.gallery._MOST_BYTES_REWRITTEN", 0)
    codes = unit_codes(3000)
    gallery = add(Gallery(WIDTH), codes[:2000])
    gallery.save(tmp_path / "store")
    queries = unit_codes(200, seed=3).float()
    exact_rows = gallery.search(queries, 1)[1]
    recalls = [(gallery.search(queries, 1, probes)[1] == exact_rows).float().mean() for probes in (1, 8)]
    assert recalls[0] < 1
    assert recalls[1] > 0.97
    # One cluster holds too few, so this falls back on the exact search.
    assert_holds(gallery, codes, range(2000), k=500, probes=1)

    shutil.copytree(tmp_path / "store", tmp_path / "copy")
    gallery = add(opened(tmp_path / "copy"), codes[2000:2100], first=2000)
    gallery.change(Change(removed=[str(number) for number in range(0, 2100, 3)]))
    kept = list(np.delete(np.arange(2100), slice(None, None, 3)))
    with monkeypatch.context() as patch:
        patch.delattr("lasc_torch.tasks.search.approximate.ClusteredCodes.build")
        assert_holds(gallery, codes, kept, probes=1000)

    size_before = (tmp_path / "copy/0.faiss").stat().st_size
    add(gallery, codes[2100:], first=2100).save(tmp_path / "copy")
    assert_holds(gallery, codes, [*kept, *range(2100, 3000)], probes=1000)
    assert (tmp_path / "copy/0.faiss").stat().st_size > size_before
    (tmp_path / "copy/0.faiss").write_bytes(b"damaged")
    assert_holds(opened(tmp_path / "copy"), codes, [*kept, *range(2100, 3000)], probes=1000)


def test_the_clusters_of_a_deleted_store_are_not_taken_for_those_of_its_successor(tmp_path):
    pytest.importorskip("faiss")
    codes = unit_codes(200)
    stale = add(Gallery(WIDTH), codes[:100])
    stale.save(tmp_path / "store")
    shutil.rmtree(tmp_path / "store")
    add(Gallery(WIDTH), codes[100:], first=100).save(tmp_path / "store")
    assert_holds(stale, codes, range(100), probes=1000)
    assert_holds(opened(tmp_path / "store"), codes, range(100, 200), probes=1000)


def test_a_large_store_loses_a_removed_name_and_keeps_its_file_of_codes(tmp_path, monkeypatch):
    monkeypatch.setattr("lasc_torch.tasks.search.gallery._MOST_BYTES_REWRITTEN", 0)
    codes = unit_codes(10)
    gallery = add(Gallery(WIDTH), codes)
    gallery.save(tmp_path)
    reader = opened(tmp_path)
    gallery.change(Change(removed=["9"]))
    gallery.save(tmp_path)
    assert [b'"9"' in path.read_bytes() for path in tmp_path.glob("*.journal")] == [False]
    assert (tmp_path / "0.codes").read_bytes() == codes.numpy().tobytes()
    assert_holds(opened(tmp_path), codes, range(9))
    assert_holds(reader, codes, range(10))
