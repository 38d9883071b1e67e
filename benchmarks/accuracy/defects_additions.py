"""`partial_fit` on real parts: what is added passes, the rate holds, and defects are still found."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import lasc_torch as lt
from benchmarks.accuracy.defects import Product
from benchmarks.harness.timing import Row, Setup, timed

PAIRS = [
    ("boards", "bottle"),
    ("commutator", "boards"),
    ("solar_cells", "commutator"),
    ("bottle", "solar_cells"),
]
N_FITTED = 39


def _rows(product: Product, other: Product, setup: Setup) -> list[Row]:
    n_fitted = setup.amount(N_FITTED, 3)
    fitted = lt.AnomalyDetector(device=setup.device).fit(product.good[:n_fitted])
    rest = product.good[n_fitted:]
    additions = {
        "nothing": [],
        "the false alarms among its other good images": list(compress(rest, fitted.predict(rest) < 0)),
        "all of those images": rest,
        f"images of {other.name}": other.good[:n_fitted],
    }
    rows = []
    for what, added in additions.items():
        detector, seconds = copy.deepcopy(fitted), 0.0
        if added:
            _, seconds = timed(partial(detector.partial_fit, added))
        tested = [product, other] if what.startswith("images of") else [product]
        good, defective = (
            [path for each in tested for path in compress(each.test.paths, each.test.is_defective == wanted)]
            for wanted in (False, True)
        )
        rows.append(
            {
                "fitted on": product.name,
                "added": what,
                "images": len(added),
                "of those flagged": _n_flagged(detector, added),
                "false alarms": f"{_n_flagged(detector, good)} of {len(good)}",
                "misses": f"{len(defective) - _n_flagged(detector, defective)} of {len(defective)}",
                "threshold over the first": detector.threshold_ / fitted.threshold_,
                "seconds": seconds,
            }
        )
    return rows


def _n_flagged(detector: lt.AnomalyDetector, paths: Sequence[Path]) -> int:
    return int((detector.predict(paths) < 0).sum()) if paths else 0


def run(setup: Setup) -> Iterator[Row]:
    for names in setup.amount(PAIRS, [("bottle", "bottle")]):
        yield from _rows(*(Product(setup.data / "defects" / name) for name in names), setup)
