"""A library that changes at random, under several writers, faults and kills, against the files themselves."""

import copy
import itertools
import os
import random
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import lasc_torch as lt
from tests.tasks.search.faults import failing_at, fill_the_disk, needs_fork, started
from tests.tasks.search.pictures import decoded, leaves, small_index

pytestmark = pytest.mark.filterwarnings("ignore:.*(are gone|outgrown|absent or empty|were left out)")


class Library:
    """A folder of photos beside its index. `files` has the picture of each, by its path from `photos`."""

    def __init__(self, root, chance):
        self.root, self.chance, self.files = root / "0", chance, {}
        self.numbers = itertools.count(1)
        self.photos.mkdir(parents=True)
        self.paint("anchor.png")
        self.paint(self.new_name())
        lt.save(small_index(device="cpu").fit(self.paths).sync(self.photos), self.home)

    photos = property(lambda self: self.root / "photos")
    home = property(lambda self: self.root / "index")
    paths = property(lambda self: [str(self.photos / name) for name in self.files])

    def new_name(self):
        folder = self.chance.choice("abc")
        (self.photos / folder).mkdir(exist_ok=True)
        return f"{folder}/{next(self.numbers)}.png"

    def paint(self, name, picture=None):
        number = next(self.numbers)
        self.files[name] = number if picture is None else picture
        leaves(self.files[name], 32).save(self.photos / name)
        os.utime(self.photos / name, (number, number))

    def change(self):
        name = self.chance.choice(list(self.files))
        match self.chance.choice(["new"] * 4 + ["edit", "touch", "copy", "rename", "link", "delete"]):
            case "new":
                self.paint(self.new_name())
            case "edit":
                self.paint(name)
            case "touch":
                self.paint(name, self.files[name])
            case "copy":
                self.paint(self.new_name(), self.files[name])
            case "link" if not (self.photos / name).is_symlink():
                target = (self.photos / name).rename(self.root / f"object-{next(self.numbers)}")
                (self.photos / name).symlink_to(os.path.relpath(target, (self.photos / name).parent))
            case "rename" if "/" in name:
                other = self.new_name()
                (self.photos / name).rename(self.photos / other)
                self.files[other] = self.files.pop(name)
            case "delete" if "/" in name:
                (self.photos / name).unlink()
                del self.files[name]
        for folder in self.photos.glob("?"):
            with suppress(OSError):
                folder.rmdir()

    def move(self):
        self.root = Path(shutil.move(self.root, self.root.with_name(str(next(self.numbers)))))

    def assert_is_held_by(self, index):
        assert sorted(index.names_) == sorted(self.paths)
        np.testing.assert_allclose(index.codes_, index.transform(index.names_), atol=2e-3)
        assert index.search(index.names_, 1)[0].min() > 0.99


def sync_until(n_steps, fail, index, home):
    with failing_at(n_steps, fail):
        index.sync(save_to=home)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("seed", "n_steps", "kills"),
    [
        (0, 25, False),
        *(pytest.param(seed, 50, True, marks=[pytest.mark.slow, needs_fork]) for seed in (1, 2)),
    ],
)
def test_syncs_adds_refits_moves_faults_and_kills(seed, n_steps, kills, tmp_path, monkeypatch):
    monkeypatch.setattr("lasc_torch.data.images.loading.MOST_IN_A_BATCH", 2)
    monkeypatch.setattr("lasc_torch.tasks.search.upkeep._WORK_FOR_A_SAVE", 0)
    monkeypatch.setattr("lasc_torch.tasks.search.refitting.MOST_ENCODED_AGAIN", 17 if seed % 2 else 1500)
    chance = random.Random(seed)
    library = Library(tmp_path, chance)
    writers = [lt.load(library.home, "cpu") for _ in range(2)]
    seen = set(library.files.values())
    for _ in range(n_steps):
        for _ in range(chance.randrange(4)):
            library.change()
        writer = chance.choice(writers)
        match chance.choice(["sync", "sync", "add", "move", "fail", "duplicates"] + ["kill"] * 2 * kills):
            case "sync":
                # It first takes in what the other writer has saved.
                writer.sync(save_to=library.home).sync(save_to=library.home)
                library.assert_is_held_by(writer)
                library.assert_is_held_by(lt.load(library.home, "cpu"))
                seen = set(library.files.values())
            case "add":
                some = chance.choices(library.paths, k=2)
                assert set(some) <= set(writer.add(some, save_to=library.home).names_)
            case "move":
                library.move()
                writers = [lt.load(library.home, "cpu") for _ in writers]
                assert all(name.startswith(str(library.photos)) for name in writers[0].names_)
            case "fail":
                with suppress(OSError):
                    sync_until(chance.randrange(20), fill_the_disk, copy.deepcopy(writer), library.home)
            case "kill":
                process = started(sync_until, chance.randrange(25), kill, writer, library.home)
                process.join(60)
                assert process.exitcode in (0, -signal.SIGKILL)
            case "duplicates":
                index = lt.load(library.home, "cpu").sync()
                pictures = np.array(
                    [library.files[os.path.relpath(name, library.photos)] for name in index.names_]
                )
                pairs = index.duplicates(0.99)[0]
                assert (pictures[pairs[:, 0]] == pictures[pairs[:, 1]]).all()
                assert set(pairs.ravel()) == set(np.flatnonzero((pictures == pictures[:, None]).sum(1) > 1))
        # Whatever happened, the saved index opens, and has lost no picture that is still there.
        index = lt.load(library.home, "cpu")
        n_fitted = index.n_fitted_
        with decoded() as read:
            index.sync()
        library.assert_is_held_by(index)
        pictures = {Path(name).name: picture for name, picture in library.files.items()}
        assert index.n_fitted_ != n_fitted or not {pictures[name] for name in read} & seen
    assert index.n_fitted_ > 2
