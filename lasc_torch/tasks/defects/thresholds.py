"""Where to draw the line between good and defective, given images' distances from the good ones."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Threshold(NamedTuple):
    """A line, above which an image is called defective."""

    distance: float
    false_alarm_rate: float
    """The share of new good images that are expected above it."""


def fewest_images_for(false_alarm_rate: float) -> int:
    """How many good images it takes to set a threshold for this rate: 19 for 5%."""
    return math.ceil(round(1 / false_alarm_rate, 9)) - 1


def threshold_for_rate(good: NDArray[np.floating], false_alarm_rate: float) -> Threshold:
    """The lowest of the good images' distances that a new good image exceeds at no more than this rate.

    A new image is as likely to take any of the n + 1 places among n others, so it exceeds the r-th
    highest of them with probability r / (n + 1), whatever their distribution.

    Example:
        >>> threshold_for_rate(np.arange(1.0, 40.0), 0.05)
        Threshold(distance=38.0, false_alarm_rate=0.05)
    """
    n_places = len(good) + 1
    rank = min(math.floor(round(false_alarm_rate * n_places, 9)), len(good))
    if rank == 0:
        rank = 1
        warnings.warn(
            f"the threshold is set for a false-alarm rate of {1 / n_places:.1%}. For "
            f"{100 * false_alarm_rate:g}% it takes {fewest_images_for(false_alarm_rate):,} good parts, and "
            f"the images show {len(good):,}. Near copies count once, unless a fit has distinct_parts=True "
            "(--distinct-parts)",
            stacklevel=2,
        )
    return Threshold(float(np.sort(good)[-rank]), rank / n_places)


def threshold_between(good: NDArray[np.floating], defective: NDArray[np.floating]) -> Threshold:
    """The line with the least sum of the false-alarm rate and the miss rate, in the middle of its gap.

    Its rate is that of the next good distance below it, as in `threshold_for_rate`. The line is drawn where
    these images happen to leave room, so the rate is no lower than they show when each is left out in turn.

    Example:
        >>> threshold_between(np.array([1.0, 2.0, 3.0, 7.0]), np.array([5.0, 8.0, 9.0]))
        Threshold(distance=4.0, false_alarm_rate=0.4)
    """
    good, defective = np.sort(good), np.sort(defective)
    line, errors = _best_line(good, defective)
    if errors >= 1:
        raise ValueError(
            "the defective examples score no higher than the good ones, so no threshold parts them; "
            "check that 1 labels the good images and -1 the defective ones"
        )
    rate = (np.sum(good > line) + 1) / (len(good) + 1)
    if len(good) > 1:
        alarms = [each > _best_line(np.delete(good, row), defective)[0] for row, each in enumerate(good)]
        rate = max(rate, np.mean(alarms))
    return Threshold(line, float(rate))


def _best_line(good: NDArray[np.floating], defective: NDArray[np.floating]) -> tuple[float, float]:
    """The line between two sorted sets of distances, and the sum of its two rates."""
    levels = np.unique(np.concatenate([good, defective])).astype(np.float64)
    lines = np.append((levels[:-1] + levels[1:]) / 2, levels[-1])
    false_alarm_rates = 1 - np.searchsorted(good, lines, side="right") / len(good)
    errors = false_alarm_rates + np.searchsorted(defective, lines, side="right") / len(defective)
    return float(lines[errors.argmin()]), float(errors.min())
