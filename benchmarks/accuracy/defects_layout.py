"""Generated assemblies with a part missing, doubled or moved: how many the detector's verdict catches."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup
from testbed.assemblies import FAULTS, Assembly

# A box may lie this many pixels beside a seat, as the plate is shifted and turned.
_LEEWAY = 12
_PLACES_ALONE = "quick, with no layout"


def run(setup: Setup) -> Iterator[Row]:
    models = [("quick", 60), ("quick", 19), ("thorough", 60), (_PLACES_ALONE, 60)]
    for model, n_good in setup.amount(models, models[1:2]):
        outcomes = [_outcomes(Assembly(design), model, n_good, setup) for design in range(setup.amount(4, 1))]
        shares = {
            f"{name}, %": 100 * float(np.mean([each[name] for each in outcomes])) for name in outcomes[0]
        }
        yield {"detector": model, "good images": n_good, **shares}


def _outcomes(assembly: Assembly, model: str, n_good: int, setup: Setup) -> dict[str, list[bool]]:
    n_tested = setup.amount(20, 2)
    detector = lt.AnomalyDetector(preset="thorough" if model == "thorough" else "quick", device=setup.device)
    detector.fit(assembly.pictures(range(n_good)))
    if model == _PLACES_ALONE:
        detector.set_params(encoder=detector.encoder_).fit(assembly.pictures(range(500, 500 + n_good)))
    caught, boxed = defaultdict(list), []
    for fault, seed in product(FAULTS, range(2000, 2000 + n_tested)):
        pixels, seats = assembly.picture(seed, fault)
        found = detector.inspect(pixels)
        caught[f"{fault}, caught"].append(found.defective)
        boxed.append(any(_holds(defect.box, *seat) for defect in found.defects[:1] for seat in seats))
    alarms = detector.predict(assembly.pictures(range(1000, 1000 + 2 * n_tested))) < 0
    return caught | {"with the worst box on the seat": boxed, "false alarms": list(alarms)}


def _holds(box: tuple[int, int, int, int], x: float, y: float) -> bool:
    left, top, right, bottom = box
    return left - _LEEWAY <= x <= right + _LEEWAY and top - _LEEWAY <= y <= bottom + _LEEWAY
