"""The default detector's false alarms on good test images. Run after `defects`, it computes nothing anew."""

from collections.abc import Iterator

from scipy.stats import binom

from benchmarks.accuracy.defects import studies
from benchmarks.harness.timing import Row, Setup
from lasc_torch import AnomalyDetector


def run(setup: Setup) -> Iterator[Row]:
    asked = AnomalyDetector().false_alarm_rate
    for product, results in studies(setup).items():
        for count, draws in results.false_alarms.items():
            # With too few images for the rate asked for, the detector states a higher one.
            rate = max(asked, draws[0]["rate"])
            n_good = len(draws[0]["good"])
            low, high = binom.interval(0.95, n_good, rate)
            yield {
                "product": product,
                "good images": count,
                "rate, %": 100 * rate,
                "good tested": n_good,
                "95% interval": f"{low:.0f} to {high:.0f}",
                "false alarms": ", ".join(str((draw["good"] == -1).sum()) for draw in draws),
                "defective tested": len(draws[0]["defective"]),
                "misses": ", ".join(str((draw["defective"] == 1).sum()) for draw in draws),
            }
