"""A fitted model's accuracy on labelled images."""

from pathlib import Path

import numpy as np
import torch

from lasc_torch.learning import metrics
from lasc_torch.tasks.image_classifier import ImageClassifier


def evaluate(model: ImageClassifier, paths: list[Path], labels: list[str]) -> dict[str, float]:
    # Folder names are text, whatever the labels were when the model was fitted.
    numbers = {str(name): i for i, name in enumerate(model.classes_.tolist())}
    if unknown := sorted(set(labels) - numbers.keys()):
        raise ValueError(f"the model knows no class {unknown[0]!r}; its classes are {', '.join(numbers)}")
    predicted = model.predict(paths)
    if predicted.ndim > 1:
        raise ValueError("this model gives several labels an image, which class folders cannot judge")
    truth, found = (
        torch.tensor([numbers[str(name)] for name in np.asarray(names).tolist()])
        for names in (labels, predicted)
    )
    return metrics.accuracies(metrics.confusion(truth, found, len(numbers))) | {"images": len(paths)}
