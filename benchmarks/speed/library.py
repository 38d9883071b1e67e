"""How `duplicates` and a `sync` with nothing changed grow with an index, beside a search.

The rows have the default's sizes. Their codes are generated and their tokens random, so that every candidate
has its tokens compared. Their files are empty: that leaves out the aligning, which `copies` measures, and
`sync` would refuse one if it decoded it. The search has every row for a query. Each runs in a process of its
own, whose memory counts the mapped files.
"""

import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, timed
from benchmarks.speed.search import generated_codes, measured
from lasc_torch.tasks.search.catalog import Change
from lasc_torch.tasks.search.planning import wanted_from

_FILES_IN_A_FOLDER = 500


@lt.register
class UnshuffledPixels(lt.Features):
    """As many descriptors as the default network gives, and as long, at no cost."""

    out_features = 384

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        patches = F.pixel_unshuffle(F.interpolate(images, (192, 192)), 12)[:, : self.out_features]
        return patches.flatten(2).mT, lt.Bags.from_maps(patches[:1]).xy


def _write_index(n_rows: int, folder: Path) -> None:
    generator = torch.Generator().manual_seed(0)
    index = lt.ImageIndex(UnshuffledPixels(), refit=False, device="cpu").fit(
        torch.rand(40, 3, 192, 192, generator=generator)
    )
    gallery = index.remove(index.names_)._gallery
    for start in range(0, n_rows, _FILES_IN_A_FOLDER):
        (album := folder / "photos" / str(start)).mkdir(parents=True)
        paths = [album / f"{number}.jpg" for number in range(_FILES_IN_A_FOLDER)]
        for path in paths:
            path.touch()
        wanted = wanted_from(paths, index._image_settings, [album.parent])
        entries = [entry._replace(digest=entry.key) for entry, _ in wanted]
        details = torch.randint(
            1, 64, (len(paths), gallery.widths.details), generator=generator, dtype=torch.uint8
        )
        gallery.change(
            Change.adding(entries), generated_codes(len(paths), start, gallery.widths.codes), details
        )
    lt.save(index, folder / "index")


def _sync(folder: Path) -> Row:
    return {"sync, s": timed(lambda: lt.load(folder / "index", "cpu").sync())[1]}


def _search(folder: Path) -> Row:
    rows = lt.load(folder / "index", "cpu")._gallery.snapshot()
    searches = (rows.search(rows.take("codes", some).float(), 9) for some in rows.spans())
    return {"search, s": timed(partial(list, searches))[1]}


def _duplicates(folder: Path) -> Row:
    with warnings.catch_warnings(action="ignore"):
        return {"duplicates, s": timed(lt.load(folder / "index", "cpu").duplicates)[1]}


def run(setup: Setup) -> Iterator[Row]:
    for size in setup.amount((25_000, 100_000), (500,)):
        with tempfile.TemporaryDirectory() as name:
            _write_index(size, Path(name))
            row: Row = {"rows": size}
            for what, work in (("search", _search), ("duplicates", _duplicates), ("sync", _sync)):
                row |= measured(what, work, Path(name))
            yield row
