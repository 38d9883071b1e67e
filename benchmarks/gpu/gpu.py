"""All that a card must show, in one run: the kernels' tests, and then the times, the most telling first.

It needs no data, network, compiled CPU kernels or faiss. A part that fails leaves a row that says so,
and the others go on. On a CPU the torch path runs alone, at small sizes, to show that the command works.
"""

import os
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import joblib
import numpy as np
import torch
from torch import Tensor, nn

import lasc_torch as lt
from benchmarks.harness.photos import PHOTO_SIZE, TASKS, fitted_task, photo, write_photos
from benchmarks.harness.timing import Row, Setup, captured, in_new_process, race, timed, training_step
from benchmarks.peers.heads import NetVLAD
from benchmarks.peers.plain_lasc import plain_sums
from lasc_torch.backends.registry import ROUNDINGS
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.encoders.presets import PAPER_PYRAMID
from lasc_torch.pipeline.pictures import Pictures

_TESTS = (
    "tests/ops",
    "tests/backends/triton",
    "tests/encoders/test_layer.py",
    "tests/data/images/test_on_card.py",
)
_VOC_IMAGES = 9963
_ON_THE_HOST = {"LASC_CARD_JPEG": "0"}


class Trial:
    """Each public method yields the rows of one table."""

    def __init__(self, setup: Setup, folder: Path) -> None:
        self.device = setup.device
        self.folder = folder
        self.is_full = setup.on_gpu and not setup.quick
        self.size = PHOTO_SIZE if self.is_full else (60, 80)
        self.n_entries = 256 if self.is_full else 16
        self.n_photos = 64 if self.is_full else 2
        self.rounds = 7 if self.is_full else 1
        self.own = "triton" if setup.on_gpu else "auto"

    def tests(self) -> Iterator[Row]:
        chosen = ["--all", *_TESTS] if self.is_full else ["tests/backends/test_registry.py"]
        if self.is_full and find_spec("xdist"):
            chosen += ["--numprocesses", str(min(16, joblib.cpu_count())), "--dist", "worksteal"]
        command = [sys.executable, "-m", "pytest", "--quiet", "--tb=short", *chosen]
        done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
        print(done.stdout[-20_000:], done.stderr, file=sys.stderr)
        last_line = done.stdout.strip().rpartition("\n")[2]
        yield {
            "what": "the kernels' tests",
            "verdict": f"FAILED: {last_line}" if done.returncode else last_line,
        }

    def encoding(self) -> Iterator[Row]:
        first = self.bags[:1]
        for proximity in ("center", "likelihood"):
            encoder = self.encoder.with_settings(proximity=proximity)
            paths = {each: encoder.with_settings(precision=each) for each in ROUNDINGS}
            paths["torch path"] = encoder.with_settings(backend="torch")
            exact = paths["torch path"].with_settings().double()(first)
            work = {path: partial(each, self.bags) for path, each in paths.items()}
            rows = self._race(f"LASC by {proximity}", len(self.bags.values), "descriptors", work)
            for row, each in zip(rows, paths.values(), strict=True):
                yield row | {"code error": float((each(first) - exact).norm())}
        work = {
            name: partial(lt.DenseSIFT(backend=each), self.photos)
            for name, each in (("float32", self.own), ("torch path", "torch"))
        }
        yield from self._race("dense SIFT", self.n_photos, "photos", work)

    def files(self) -> Iterator[Row]:
        """`predict`, or the index's `search`."""
        for name, precision in [
            ("paper", "auto"),
            ("paper", "bfloat16"),
            *((each, "auto") for each in list(TASKS)[1:]),
        ]:
            training = self.photo_files[: self.n_photos * 2 + 4]
            model = fitted_task(name, training, not self.is_full, device=self.device, precision=precision)
            work = partial(getattr(model, TASKS[name][1]), self.photo_files[:4096])
            row = {"model": name, "precision": precision}
            for column, environment in (("JPEGs on the card", {}), ("in threads", _ON_THE_HOST)):
                with mock.patch.dict(os.environ, environment):
                    row[column] = f"{len(work.args[0]) / race(min(3, self.rounds), work=work)['work']:,.0f}"
            yield row

    def fits(self) -> Iterator[Row]:
        points = self.bags.values
        blank = lt.LASC(128, self.n_entries, 64).to(self.device)
        seconds = race(1, work=partial(blank.fit, points))["work"]
        yield {"what": f"a dictionary from {len(points):,} descriptors", "seconds": seconds}
        train, test = self.photo_files[::2], self.photo_files[1::2]
        labels = np.random.default_rng(0).random((len(train), 20)) < 1 / 12
        labels[:2] = True
        labels[2:4] = False
        model = lt.ImageClassifier(device=self.device, max_samples=None if self.is_full else 2000)
        yield {
            "what": f"fit on {len(train):,} files, with 20 labels",
            "seconds": timed(partial(model.fit, train, labels))[1],
        }
        yield {
            "what": f"score {len(test):,} others",
            "seconds": timed(partial(model.decision_function, test))[1],
        }

    def peers(self) -> Iterator[Row]:
        """One cell, and codes of one size. Each peer may round as our own row beside it does."""
        tokens = self.bags.values.unflatten(0, (self.n_photos, -1))
        one_cell = self.encoder.with_settings(pyramid=((1, 1),))
        netvlad = NetVLAD(128, self.n_entries).to(self.device).requires_grad_(False)
        formula = partial(self._compile(plain_sums), tokens, *one_cell.frames(), one_cell.center_scale())
        for precision in ("float32", "bfloat16"):
            lower = torch.autocast(self.device.type, torch.bfloat16, enabled=precision == "bfloat16")
            work = {
                "LASC": partial(one_cell.with_settings(precision=precision), tokens),
                "torch.compile of LASC's formula": lower(formula),
                "NetVLAD": lower(partial(netvlad, tokens)),
                "NetVLAD, compiled": lower(partial(self._compile(netvlad), tokens)),
            }
            yield from self._race(f"64 photos in {precision}", len(self.bags.values), "descriptors", work)

    def others(self) -> Iterator[Row]:
        blanks = {
            "LASC's mixture": lt.LASC(128, self.n_entries, 64, proximity="mixture", pyramid=PAPER_PYRAMID),
            "the Fisher vector": lt.FisherVector(128, self.n_entries, pca_dim=64, pyramid=PAPER_PYRAMID),
        }
        for what, blank in blanks.items():
            encoder = blank.to(self.device).fit(self.bags, max_samples=200_000)
            paths = {each: encoder.with_settings(precision=each) for each in ("float32", "bfloat16")}
            paths["torch path"] = encoder.with_settings(backend="torch")
            work = {path: partial(each, self.bags) for path, each in paths.items()}
            yield from self._race(what, len(self.bags.values), "descriptors", work, 3)

    def jpegs(self) -> Iterator[Row]:
        """What the card's decoder changes."""
        places = range(self.n_photos)
        [theirs] = Pictures(self.photo_files[: self.n_photos], ImageSettings()).batches(places, self.device)
        [ours] = Pictures(self.photo_files, ImageSettings()).batches(places, self.device)
        differences = torch.cat(
            [(one.float() - other).abs().flatten() for one, other in zip(ours, theirs, strict=True)]
        )
        codes = [self.encoder(lt.DenseSIFT()(pixels)) for pixels in (ours, theirs)]
        yield {
            "levels that differ, %": 100 * float((differences > 0).float().mean()),
            "mean difference": float(differences.mean()),
            "largest": int(differences.max()),
            "largest code error": float((codes[0] - codes[1]).norm(dim=1).max()),
        }

    def first_use(self) -> Iterator[Row]:
        """In a new process, which starts CUDA, and checks each kernel that it has no verdict on."""
        lt.save(self.encoder, file := self.folder / "encoder.safetensors")
        for what in ("with an empty cache", "in a later process"):
            (seconds, n_kernels), _ = in_new_process(partial(_first_use, file, self.device))
            yield {"the first photo's code": what, "seconds": seconds, "kernels compiled": n_kernels}

    def layer(self) -> Iterator[Row]:
        """A capture that fails can leave the stream unusable, so this comes last."""
        tokens = torch.randn(self.n_photos // 2, 256, 384, generator=torch.Generator().manual_seed(0)).to(
            self.device
        )
        blank = lt.LASC(384, self.n_entries // 4, 32, trainable=True).to(self.device)
        ours = blank.fit(tokens)
        layers: dict[str, nn.Module] = {
            "LASC": ours,
            "LASC, compiled": self._compile(ours),
            "torch path": ours.with_settings(backend="torch"),
            "NetVLAD": NetVLAD(384, self.n_entries // 4).to(self.device),
        }
        tokens.requires_grad_()
        steps = {name: partial(training_step, each, tokens) for name, each in layers.items()}
        yield from self._race("a step", len(tokens), "images", steps, 8 * self.rounds)
        if self.device.type == "cuda":
            graphs = {name: captured(steps[name]) for name in ("LASC", "NetVLAD")}
            yield from self._race("a step as a CUDA graph", len(tokens), "images", graphs, 8 * self.rounds)

    @cached_property
    def photos(self) -> list[Tensor]:
        return [
            lt.load_image(photo(each, self.size, is_mixed=False)).to(self.device)
            for each in range(self.n_photos)
        ]

    @cached_property
    def photo_files(self) -> list[Path]:
        return write_photos(self.folder, _VOC_IMAGES if self.is_full else 12, self.size)

    @cached_property
    def bags(self) -> lt.Bags:
        return lt.DenseSIFT()(self.photos)

    @cached_property
    def encoder(self) -> lt.LASC:
        blank = lt.LASC(128, self.n_entries, 64, pyramid=PAPER_PYRAMID).to(self.device)
        return blank.fit(self.bags, max_samples=500_000)

    def _compile(self, function: Callable) -> Any:
        # Tracing is what could fail for a trivial reason, and generating C++ for a CPU takes minutes.
        return torch.compile(function, backend="inductor" if self.device.type == "cuda" else "aot_eager")

    def _race(
        self, what: str, count: int, unit: str, paths: dict[str, Callable], rounds: int = 0
    ) -> Iterator[Row]:
        """Time each path, which handles `count` of `unit`, after a call that compiles."""
        times = race(rounds or self.rounds, **paths)
        for path, seconds in times.items():
            rate = count / seconds
            yield {
                "what": what,
                "path": path,
                "ms": 1e3 * seconds,
                "a second": f"{rate / 1e6:,.0f} million {unit}" if rate > 1e7 else f"{rate:,.0f} {unit}",
                "time over the first": seconds / next(iter(times.values())),
            }


def _first_use(file: Path, device: torch.device) -> tuple[float, int]:
    cache = file.parent / "kernels"
    os.environ["TRITON_CACHE_DIR"] = str(cache)
    n_before = len(list(cache.rglob("*.cubin")))
    encoder, pixels = lt.load(file).to(device), lt.load_image(photo(0)).to(device)
    _, seconds = timed(lambda: encoder(lt.DenseSIFT()([pixels])))
    return seconds, len(list(cache.rglob("*.cubin"))) - n_before


@contextmanager
def _without_fallbacks() -> Iterator[None]:
    """A kernel that failed its check would otherwise be timed as torch."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.filterwarnings("error", ".*takes the slower torch path")
        yield


def run(setup: Setup) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, _without_fallbacks():
        trial = Trial(setup, Path(folder))
        for part in ("tests", "encoding", "files", "fits", "peers", "jpegs", "first_use", "others", "layer"):
            try:
                yield from ({"part": part} | row for row in getattr(trial, part)())
            except Exception as failure:
                traceback.print_exc()
                yield {"part": part, "verdict": f"FAILED, {type(failure).__name__}"}
