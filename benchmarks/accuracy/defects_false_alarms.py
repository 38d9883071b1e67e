"""The detector's false alarms on good test images. Run after `defects`, it fits only on the few images."""

from collections.abc import Iterator

from scipy.stats import binom

from benchmarks.accuracy.defects import PRESET_FIGURES, detector, products
from benchmarks.harness.timing import Row, Setup
from lasc_torch import AnomalyDetector
from lasc_torch._support.seeds import random_places, seeded
from lasc_torch.tasks.defects.defaults import PRESETS

FEW = 4
N_DRAWS = 3


def run(setup: Setup) -> Iterator[Row]:
    for product in products(setup):
        good = product.good
        for preset in PRESETS:
            figures = PRESET_FIGURES.get((product.name, preset))
            yield _row(
                product.name,
                preset,
                len(good),
                [figures or detector(product, good, setup, preset=preset).figures],
            )
        draws = (
            [good[row] for row in random_places(len(good), FEW, seeded(seed))] for seed in range(N_DRAWS)
        )
        yield _row(product.name, "quick", FEW, [detector(product, draw, setup).figures for draw in draws])


def _row(product: str, preset: str, n_fitted: int, draws: list[Row]) -> Row:
    # With too few images for the rate asked for, the detector states a higher one.
    rate = max(AnomalyDetector().false_alarm_rate, draws[0]["rate"])
    low, high = binom.interval(0.95, draws[0]["good"], rate)
    return {
        "product": product,
        "preset": preset,
        "good images": n_fitted,
        "rate, %": 100 * rate,
        "good tested": draws[0]["good"],
        "95% interval": f"{low:.0f} to {high:.0f}",
        "false alarms": ", ".join(str(draw["false_alarms"]) for draw in draws),
        "defective tested": draws[0]["defective"],
        "misses": ", ".join(str(draw["misses"]) for draw in draws),
        "image AUROC": 100 * sum(draw["image_auroc"] for draw in draws) / len(draws),
    }
