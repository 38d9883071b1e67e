"""Seeded random operations on an index, from several writers and threads, against a plain dict."""

import copy
import importlib.util
import os
import random
import signal
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

import lasc_torch as lt
from tests.tasks.search.faults import failing_at, fill_the_disk, needs_fork, save_until_killed, started

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 20, 20), np.uint8)
HAS_FAISS = importlib.util.find_spec("faiss") is not None


@pytest.fixture
def _hasty_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


class World:
    """Files, each showing one of `PIXELS`, and an index of some. A dict maps a name to its picture."""

    def __init__(self, root, n_files):
        self.home = root / "home"
        self.files = {}
        self.n_edits = 0
        for number in range(n_files):
            self.paint(str(root / f"photo-{number}.png"), number)
        self.saved = dict(list(self.files.items())[:5])
        index = lt.ImageIndex(lt.DenseSIFT((4,)), lt.LASC(128, 3, 4), refit=False, device="cpu").fit(
            list(self.saved)
        )
        self.codes = index.transform(list(PIXELS))
        lt.save(index, self.home)

    def paint(self, name, picture):
        Image.fromarray(PIXELS[picture]).save(name)
        self.n_edits += 1
        os.utime(name, (self.n_edits, self.n_edits))
        self.files[name] = picture

    def contents(self, index, approximate=False):
        """The dict that an index amounts to: each row's picture is the one whose cosines it gives."""
        if not index.names_:
            return {}
        scores, rows = index.search(list(PIXELS[:8]), len(index.names_), rerank=0, approximate=approximate)
        by_row = np.take_along_axis(scores, rows.argsort(1), 1)
        errors = abs(by_row.T[:, None] - self.codes @ self.codes[:8].T).max(2)
        assert errors.min(1).max() < 2e-3
        assert len(set(index.names_)) == len(index.names_)
        # A picture scores 1 only with its own tokens.
        assert index.search(list(PIXELS[errors.argmin(1)]), 1)[0].min() > 0.99
        return dict(zip(index.names_, errors.argmin(1).tolist(), strict=True))

    def assert_no_trace(self, folder, held, of_codes):
        stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
        assert {name for name in self.files if os.path.basename(name).encode() in stored} == held.keys()
        if of_codes:
            [codes] = folder.glob("*/*.codes")
            assert codes.stat().st_size == 2 * self.codes.shape[1] * len(held)


class Writer:
    """An open index, the dict that it should equal, and what it has done since it last saved."""

    def __init__(self, world):
        self.index = lt.load(world.home, "cpu")
        self.held = dict(world.saved)
        self.done = []

    def add(self, name, picture):
        is_there = self.held.get(name) == picture
        self.do(lambda held: held.setdefault(name, picture) if is_there else held.update({name: picture}))
        self.index.add([name])

    def remove(self, name):
        self.do(lambda held: held.pop(name, None))
        self.index.remove([name])

    def do(self, step):
        step(self.held)
        self.done.append(step)

    def applied_to(self, saved):
        result = dict(saved)
        for step in self.done:
            step(result)
        return result


def interrupt():
    raise KeyboardInterrupt


def run(seed, n_steps, root, is_small, kills):
    chance = random.Random(seed)
    world = World(root, 12)
    unused_pictures = list(range(12, len(PIXELS)))
    writers = [Writer(world) for _ in range(3)]
    actions = ["add"] * 6 + ["remove"] * 3 + ["save"] * 3 + ["edit", "back up", "reopen", "copy", "fail"]
    for _ in range(n_steps):
        writer = chance.choice(writers)
        name = chance.choice(list(world.files))
        match chance.choice(actions + ["kill"] * 3 * kills):
            case "add":
                writer.add(name, world.files[name])
            case "remove" if name in writer.held:
                writer.remove(name)
            case "edit" if unused_pictures:
                world.paint(name, unused_pictures.pop())
            case "reopen":
                writers[writers.index(writer)] = Writer(world)
            case "copy":
                writer.index = copy.deepcopy(writer.index)
            case "save":
                lt.save(writer.index, world.home)
                world.saved = writer.applied_to(world.saved)
                writer.held, writer.done = dict(world.saved), []
                assert world.contents(lt.load(world.home), HAS_FAISS) == world.saved
                world.assert_no_trace(world.home, world.saved, is_small)
            case "back up":
                backup = root / chance.choice("ab")
                lt.save(writer.index, backup)
                assert world.contents(lt.load(backup)) == writer.held
                world.assert_no_trace(backup, writer.held, is_small)
            case "fail" | "kill" as ending:
                if ending == "kill":
                    process = started(save_until_killed, writer.index, world.home, chance.randrange(10))
                    process.join(60)
                    assert process.exitcode in (0, -signal.SIGKILL)
                else:
                    fault = failing_at(chance.randrange(6), chance.choice([fill_the_disk, interrupt]))
                    with suppress(OSError, KeyboardInterrupt), fault:
                        lt.save(copy.deepcopy(writer.index), world.home)
                found = world.contents(lt.load(world.home))
                assert found in (world.saved, writer.applied_to(world.saved))
                world.saved = found
        assert world.contents(writer.index, HAS_FAISS and chance.random() < 0.2) == writer.held


@pytest.mark.parametrize("is_small", [True, False])
@pytest.mark.parametrize(
    ("seed", "n_steps", "kills"),
    [
        (0, 60, False),
        *(pytest.param(seed, 300, True, marks=[pytest.mark.slow, needs_fork]) for seed in (1, 2)),
    ],
)
def test_writers_backups_faults_and_kills(seed, n_steps, kills, is_small, tmp_path, monkeypatch):
    if not is_small:
        monkeypatch.setattr("lasc_torch.tasks.search.gallery._MOST_BYTES_REWRITTEN", 0)
    run(seed, n_steps, tmp_path, is_small, kills)


def in_threads(*jobs):
    with ThreadPoolExecutor(len(jobs)) as threads:
        return [result.result() for result in [threads.submit(job) for job in jobs]]


@pytest.mark.usefixtures("_hasty_threads")
def test_threads_that_change_save_search_and_open_one_index(tmp_path):
    world = World(tmp_path, 23)
    index = lt.load(world.home, "cpu")
    names = list(world.files)

    def change(its_names, seed):
        chance, held = random.Random(seed), {}
        for name in chance.choices(its_names, k=40):
            if name in held:
                del held[name]
                index.remove([name])
            else:
                held[name] = world.files[name]
                index.add([name])
        return held

    def save(folder):
        for _ in range(12):
            lt.save(index, folder)
            assert world.saved.items() <= world.contents(lt.load(folder)).items() <= world.files.items()
        return {}

    def search():
        for count in range(20):
            scores, rows = index.search(names[:5], 1, approximate=HAS_FAISS and count % 2 == 0)
            assert (rows.flatten().tolist(), scores.min().round(2)) == ([0, 1, 2, 3, 4], 1)
            assert index.evaluate(names[:2], [[0], [1]])["recall_at_1"] == 1
        return {}

    changers = [lambda seed=seed: change(names[5 + seed :: 3], seed) for seed in range(3)]
    savers = [lambda folder=folder: save(folder) for folder in (world.home, world.home, tmp_path / "backup")]
    expected = dict(world.saved)
    for held in in_threads(*changers, *savers, search):
        expected |= held
    lt.save(index, world.home)
    assert world.contents(index) == world.contents(lt.load(world.home)) == expected


@pytest.mark.usefixtures("_hasty_threads")
def test_a_thread_that_fits_again_leaves_the_others_a_whole_index(tmp_path):
    world = World(tmp_path, 12)
    index = lt.load(world.home, "cpu")
    names = list(world.files)

    def fit():
        for first in range(1, 7):
            index.fit([names[0], *names[first : first + 5]])

    def use():
        for _ in range(8):
            lt.save(index.add(names[-1:]), world.home)
            for each in (index, lt.load(world.home)):
                assert each.search(names[:1], 1)[0].item() > 0.999

    in_threads(fit, use)


@pytest.mark.parametrize("call", ["fit", "add"])
def test_the_index_is_whole_while_an_earlier_dictionary_is_freed(call, tmp_path):
    """Other threads run then, as torch frees a tensor without the GIL."""
    world = World(tmp_path, 16)
    index, names, seen = lt.load(world.home, "cpu").set_params(refit=True), list(world.files), []
    for part in ("features_", "encoder_", "codec_"):
        weakref.finalize(getattr(index, part), lambda: seen.append(copy.copy(index))).atexit = False
    getattr(index, call)(names)
    assert seen
    for each in seen:
        assert each.search(names, 1)[0].min() > 0.99
