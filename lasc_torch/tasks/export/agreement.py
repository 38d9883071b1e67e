"""How near an 8-bit file's answers are to its model's, and whether that is near enough."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Outputs = dict[str, NDArray[Any]]

MOST_ERRORS = {"scores": 0.15, "maps": 0.15, "codes": 0.35}
"""The mean error of an image, over the length of its scores or code, or over the highest peak of the maps."""
LEAST_SAME_ANSWERS = 0.9


def agreement(task: Any, actual: Outputs, expected: Outputs) -> dict[str, float]:
    """Each output's error, as `scores_error`, and the share of `same_answers` if the task gives any."""
    figures = {}
    for name, wanted in expected.items():
        wanted = wanted.reshape(len(wanted), -1)
        errors = _root_mean_square(actual[name].reshape(wanted.shape) - wanted)
        # Where good parts never vary a map is near 0, and only its peaks matter.
        sizes = wanted.max() if name == "maps" else _root_mean_square(wanted)
        figures[f"{name}_error"] = float((errors / np.maximum(sizes, 1e-9)).mean())
    if "scores" in expected and not np.isnan(getattr(task, "threshold_", 0)):
        ours, theirs = (_answers(task, each["scores"]) for each in (actual, expected))
        figures["same_answers"] = float((ours == theirs).mean())
    return figures


def require_agreement(figures: dict[str, float]) -> None:
    """Refuse a poor `agreement`."""
    faults = [
        f"its {name} differ from the model's by {figures[f'{name}_error']:.0%}, and {most:.0%} is allowed"
        for name, most in MOST_ERRORS.items()
        if not figures.get(f"{name}_error", 0) <= most
    ]
    if figures.get("same_answers", 1) < LEAST_SAME_ANSWERS:
        same = figures["same_answers"]
        faults.append(f"it gives {same:.0%} of the model's answers, and {LEAST_SAME_ANSWERS:.0%} are needed")
    if faults:
        raise ValueError(
            f"the 8-bit file is too poor, so nothing was written: {'; '.join(faults)}. "
            "Give more sample images, like those that it will see, or export without --int8"
        )


def _answers(task: Any, scores: NDArray[Any]) -> NDArray[Any]:
    if not hasattr(task, "classes_"):
        return scores >= task.offset_
    return scores > 0 if task.classifier_.multilabel_ else scores.argmax(1)


def _root_mean_square(rows: NDArray[Any]) -> NDArray[Any]:
    return np.sqrt(np.square(rows).mean(1))
