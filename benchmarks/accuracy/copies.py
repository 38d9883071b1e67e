"""Edited copies among `land_use`, `textures` and `caltech256`: how many are found at a precision of 95%.

A pair is true if it is a copy and its original. The data sets have copies of their own, whose pairs count
neither way, or as false in the strict column. Of images with the very same pixels only one is taken.

Each peer gets its best setting and its best cut-off, both chosen with the answers in hand. The last table
has the other edits, among look-alikes, that our settings were chosen with.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness import edits
from benchmarks.harness.timing import Row, Setup, timed
from benchmarks.peers.deduplicators import peers
from lasc_torch.data.folders import find_images
from lasc_torch.tasks.search.duplicates import DEFAULT_MIN_SCORE

_PRECISION = 0.95
_SETS = ("land_use", "textures", "caltech256")
# Model-labelled, by looking at the surest false pairs of `duplicates` and of the peers.
_OWN_COPIES = (
    "047_0003 047_0084, 047_0005 047_0085, 047_0007 047_0086, 047_0009 047_0055, 224_0011 224_0098, "
    "224_0044 224_0088, bubbly_0052 bubbly_0134, bubbly_0150 bubbly_0158, chequered_0101 chequered_0174, "
    "chequered_0103 chequered_0178, cobwebbed_0030 cobwebbed_0041, cobwebbed_0049 cobwebbed_0102, "
    "cobwebbed_0074 cobwebbed_0130 cobwebbed_0134, cobwebbed_0080 cobwebbed_0114, "
    "cobwebbed_0086 cobwebbed_0140, cobwebbed_0090 cobwebbed_0108, cobwebbed_0098 cobwebbed_0110, "
    "crystalline_0111 crystalline_0219, crystalline_0143 crystalline_0165, "
    "sparseresidential52 sparseresidential55"
)
_LOOK_ALIKES = (
    "gardens_point/day_left",
    *(f"defects/{name}/train" for name in ("bottle", "toothbrush", "solar_cells")),
)
Pair = tuple[int, int]


def _distinct(paths: Sequence[Path]) -> list[Path]:
    return list({hash(Image.open(path).convert("RGB").tobytes()): path for path in paths}.values())


def _surest(likeness: Tensor, count: int) -> tuple[list[Pair], np.ndarray]:
    rows, columns = torch.triu_indices(*likeness.shape, 1)
    scores, best = likeness.maximum(likeness.T)[rows, columns].topk(count)
    return list(zip(rows[best].tolist(), columns[best].tolist(), strict=True)), scores.numpy()


class _Trial:
    """Originals, copies of some, and the judging of pairs that come surest first."""

    def __init__(self, originals: list[Path], copies: list[edits.Copy]) -> None:
        self.paths = [*originals, *(copy.path for copy in copies)]
        self.edits = {
            (originals.index(copy.original), self.paths.index(copy.path)): copy.edit for copy in copies
        }
        group_of = {stem: group for group in _OWN_COPIES.split(", ") for stem in group.split()}
        self._sources = [
            group_of.get(path.stem, path) for path in (*originals, *(copy.original for copy in copies))
        ]

    def rows(
        self, method: str, pairs: list[Pair], scores: np.ndarray, ms: float, cut_off: float | None = None
    ) -> list[Row]:
        """The figures at a cut-off, or else at the lowest that has the precision; and those by edit."""
        is_true = np.array([pair in self.edits for pair in pairs])
        is_false = np.array([self._sources[first] != self._sources[second] for first, second in pairs])

        def n_taken(counts_against: np.ndarray) -> int:
            if cut_off is not None:
                return int((scores >= cut_off).sum())
            is_precise = is_true.cumsum() >= _PRECISION * (is_true | counts_against).cumsum()
            return 1 + np.flatnonzero(is_precise & (scores > np.append(scores[1:], -np.inf))).max(initial=-1)

        count, strict_count = n_taken(is_false), n_taken(~is_true)
        found, totals = Counter(map(self.edits.get, pairs[:count])), Counter(self.edits.values())
        figures = {
            "method": method,
            "found, %": 100 * int(is_true[:count].sum()) / len(self.edits),
            "false pairs": int(is_false[:count].sum()),
            "strictly: found, %": 100 * int(is_true[:strict_count].sum()) / len(self.edits),
            "strictly: false pairs": int((~is_true[:strict_count]).sum()),
            "ms an image": ms,
        }
        by_edit = {edit: round(100 * found[edit] / total) for edit, total in totals.items()}
        return [figures, {"part": "edits", "found, %": method, **by_edit}]


def _ours(trial: _Trial, setup: Setup) -> tuple[list[Row], list[Row]]:
    """At the precision, and at the default cut-off."""
    index, building = timed(partial(lt.ImageIndex(device=setup.device).fit, trial.paths))
    (rows, scores), finding = timed(partial(index.duplicates, 0.5))
    pairs, ms = list(map(tuple, rows.tolist())), 1e3 * (building + finding) / len(trial.paths)
    at_precision = trial.rows("duplicates", pairs, scores, ms)
    at_precision[0]["behind"] = {"images": len(trial.paths), "building, s": building, "finding, s": finding}
    rows, scores = index.duplicates()
    by_default = trial.rows(
        "the same at its default cut-off", list(map(tuple, rows.tolist())), scores, ms, DEFAULT_MIN_SCORE
    )
    return at_precision, by_default


def run(setup: Setup) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        originals = _distinct(find_images(setup.data / name for name in _SETS)[:: setup.amount(1, 100)])
        trial = _Trial(
            originals, edits.write_copies(originals, edits.REPORTED, setup.amount(60, 2), Path(folder))
        )
        ours, best = _ours(trial, setup), {}
        for library, setting, likeness_of in peers():
            likeness, seconds = timed(partial(likeness_of, trial.paths))
            ms = 1e3 * seconds / len(trial.paths)
            rows = trial.rows(f"{library}: {setting}", *_surest(likeness, 2 * len(trial.edits)), ms)
            best[library] = max(best.get(library, rows), rows, key=lambda each: each[0]["found, %"])
        yield from (rows[part] for part in (0, 1) for rows in (*ours, *best.values()))

        folders = (find_images([setup.data / name])[: setup.amount(200, 5)] for name in _LOOK_ALIKES)
        originals = _distinct([path for paths in folders for path in paths])
        trial = _Trial(
            originals, edits.write_copies(originals, edits.FOR_CHOOSING, setup.amount(20, 2), Path(folder))
        )
        figures = _ours(trial, setup)[1][0]
        counts = {"part": "look-alikes", "look-alikes": len(originals), "copies": len(trial.edits)}
        yield counts | {name: figures[name] for name in ("found, %", "false pairs")}
