import numpy as np
import pytest
import torch

from lasc_torch.learning import metrics


def test_accuracies_leave_out_a_class_that_never_occurs():
    truth, predicted = torch.tensor([0, 0, 0, 1]), torch.tensor([0, 0, 2, 1])
    expected = {"accuracy": 3 / 4, "mean_class_accuracy": (2 / 3 + 1) / 2, "macro_f1": (4 / 5 + 1 + 0) / 3}
    assert metrics.accuracies(truth, predicted, 4) == pytest.approx(expected)
    marks = np.eye(4, dtype=bool)
    assert metrics.accuracies(marks[truth], marks[predicted], 4) == pytest.approx(expected)


def test_eleven_points_with_a_difficult_image_left_out():
    scores, marks = torch.tensor([[5.0, 4, 3, 2, 1]]), torch.tensor([[1, 0, -1, 1, -1]])
    # Precision is 1 up to a recall of 0.5, six points, and 2/3 at the other five.
    assert metrics.mean_average_precision(scores, marks > 0, marks != 0) == pytest.approx(
        (6 + 5 * 2 / 3) / 11
    )
