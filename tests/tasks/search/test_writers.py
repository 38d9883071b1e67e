"""Real processes that write one index: at once, and killed at every step."""

import itertools
import multiprocessing
import shutil
import signal

import pytest
import torch

import lasc_torch as lt
from tests.tasks.search.faults import failing_at, fill_the_disk, needs_fork, save_until_killed, started

pytestmark = needs_fork

IMAGES = list(torch.rand(24, 1, 20, 20, generator=torch.Generator().manual_seed(0)))


def built(images):
    return lt.ImageIndex(lt.DenseSIFT((4,)), lt.LASC(128, 3, 2), device="cpu").fit(images)


def finds_each_image_by_itself(index, images):
    scores, rows = index.search(images, k=1)
    return len(index.names_) == len(set(rows.flatten().tolist())) == len(images) and scores.min() > 0.999


def test_writers_at_once_lose_nothing(tmp_path):
    lt.save(built(IMAGES[:6]), tmp_path)
    all_have_opened = multiprocessing.get_context("fork").Barrier(3)

    def add_one_by_one(images):
        index = lt.load(tmp_path, "cpu")
        for image in images:
            index.add([image])
            all_have_opened.wait(60)
            lt.save(index, tmp_path)

    for writer in [started(add_one_by_one, IMAGES[6 + first :: 3]) for first in range(3)]:
        writer.join(120)
        assert writer.exitcode == 0
    assert finds_each_image_by_itself(lt.load(tmp_path), IMAGES)


def test_a_process_forked_after_an_approximate_search_can_search_and_save(tmp_path):
    pytest.importorskip("faiss")
    lt.save(built(IMAGES[:6]), tmp_path)
    for _ in ("makes the clusters", "maps them"):
        index = lt.load(tmp_path, "cpu")
        index.search(2 * IMAGES, approximate=True)

    def work():
        assert index.search(IMAGES[2:3], 1, approximate=True)[1] == 2
        lt.save(index.add(IMAGES[6:7]), tmp_path)

    worker = started(work)
    worker.join(60)
    assert worker.exitcode == 0


def test_a_backup_costs_no_writer_its_changes(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    lt.save(built(IMAGES[:6]), first)
    index = lt.load(first).add(IMAGES[6:7])
    lt.save(index, second)
    lt.save(lt.load(first).add(IMAGES[7:8]).remove(IMAGES[:1]), first)
    lt.save(lt.load(second).add(IMAGES[8:9]), second)
    lt.save(index, first)
    assert finds_each_image_by_itself(lt.load(first), IMAGES[1:8])
    lt.save(index, second)
    assert finds_each_image_by_itself(lt.load(second), IMAGES[1:9])


def test_a_backup_that_was_put_back_to_an_older_copy_takes_nothing_from_the_index(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    index = built(IMAGES[:6])
    for folder in (first, second):
        lt.save(index, folder)
    shutil.copytree(second, tmp_path / "older")
    for folder in (first, second):
        lt.save(index.add(IMAGES[6:8]), folder)
    shutil.rmtree(second)
    (tmp_path / "older").rename(second)
    for folder in (second, first):
        lt.save(index, folder)
        assert finds_each_image_by_itself(lt.load(folder), IMAGES[:8])


def test_a_reader_whose_index_is_built_again_under_it_gets_the_new_one(tmp_path, monkeypatch):
    lt.save(built(IMAGES[:6]), tmp_path)
    newer = built(IMAGES[6:14])

    def after_a_writer(gallery, folder):
        monkeypatch.undo()
        lt.save(newer, tmp_path)
        gallery.open(folder)

    monkeypatch.setattr("lasc_torch.tasks.search.gallery.Gallery.open", after_a_writer)
    assert finds_each_image_by_itself(lt.load(tmp_path), IMAGES[6:14])


@pytest.mark.parametrize("what", ["build", "build again", "add", "remove"])
def test_a_full_disk_is_named_and_left_as_it_was(what, tmp_path):
    def sizes():
        return {path: path.is_file() and path.stat().st_size for path in tmp_path.rglob("*")}

    n_failures = 0
    for n_steps in range(14):
        folder = tmp_path / str(n_steps)
        index = built(IMAGES[:6])
        if what != "build":
            lt.save(index, folder)
        if what == "remove":
            index.add(IMAGES[6:8]).remove(IMAGES[:1])
        else:
            (index.add if what == "add" else index.fit)(IMAGES[1:8])
        before = sizes()
        message = None
        try:
            with failing_at(n_steps, fill_the_disk, ("fsync", "replace")):
                lt.save(index, folder)
        except OSError as error:
            message = str(error)
        if message:
            n_failures += 1
            assert f"{folder}: the disk is full" in message
            assert sizes() == before
            lt.save(index, folder)
        assert finds_each_image_by_itself(lt.load(folder), IMAGES[what != "add" : 8])
    assert n_failures >= 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "after"),
    [
        (lambda index: index.add(IMAGES[6:9]), IMAGES[:9]),
        (lambda index: index.remove(IMAGES[:4]), IMAGES[4:6]),
        (lambda index: index.fit(IMAGES[10:17]), IMAGES[10:17]),
    ],
    ids=["add", "remove and compact", "build again"],
)
def test_a_kill_leaves_the_old_index_or_the_new_and_the_next_writer_goes_on(change, after, tmp_path):
    lt.save(built(IMAGES[:6]), tmp_path / "original")
    outcomes = set()
    for n_steps in itertools.count():
        folder = shutil.copytree(tmp_path / "original", tmp_path / str(n_steps))
        writer = started(save_until_killed, change(lt.load(folder, "cpu")), folder, n_steps)
        writer.join(60)
        if writer.exitcode == 0:
            break
        assert writer.exitcode == -signal.SIGKILL
        survivor = lt.load(folder)
        outcomes.add(len(survivor.names_))
        expected = IMAGES[:6] if len(survivor.names_) == 6 else after
        lt.save(survivor.add(IMAGES[-1:]), folder)
        assert finds_each_image_by_itself(lt.load(folder), [*expected, IMAGES[-1]])
        assert len(list(folder.glob("codes-*"))) == 1
    assert outcomes == {6, len(after)}
