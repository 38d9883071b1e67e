"""Real processes that write one index: at once, and killed at every step."""

import itertools
import multiprocessing
import os
import shutil
import signal

import pytest
import torch

import lasc_torch as lt

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the writers are forked")

IMAGES = list(torch.rand(24, 1, 20, 20, generator=torch.Generator().manual_seed(0)))


def built(images):
    return lt.ImageIndex(lt.DenseSIFT((4,)), lt.LASC(128, 3, 2), device="cpu").fit(images)


def started(work, *arguments):
    def on_one_thread():
        # A forked child has none of its parent's threads.
        torch.set_num_threads(1)
        work(*arguments)

    process = multiprocessing.get_context("fork").Process(target=on_one_thread, daemon=True)
    process.start()
    return process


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


def save_until_killed(index, folder, n_steps):
    """Die just before the `n_steps`-th call that makes a write last or deletes something."""
    steps = itertools.count()

    def mortal(call):
        def or_die(*arguments, **options):
            if next(steps) == n_steps:
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments, **options)

        return or_die

    for name in ("fsync", "replace", "rmdir"):
        setattr(os, name, mortal(getattr(os, name)))
    lt.save(index, folder)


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
