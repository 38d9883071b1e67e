import pytest
import torch
from sklearn import metrics as peer

from lasc_torch.learning import metrics


def test_accuracies():
    truth, predicted = torch.randint(4, (200,)), torch.randint(4, (200,))
    expected = {
        "accuracy": peer.accuracy_score(truth, predicted),
        "mean_class_accuracy": peer.balanced_accuracy_score(truth, predicted),
        "macro_f1": peer.f1_score(truth, predicted, average="macro"),
    }
    assert metrics.accuracies(metrics.confusion(truth, predicted, 6)) == pytest.approx(expected)


def test_eleven_points_with_a_difficult_image_left_out():
    scores, marks = torch.tensor([[5.0, 4, 3, 2, 1]]), torch.tensor([[1, 0, -1, 1, -1]])
    # Precision is 1 up to a recall of 0.5, six points, and 2/3 at the other five.
    assert metrics.mean_average_precision(scores, marks > 0, marks != 0) == pytest.approx(
        (6 + 5 * 2 / 3) / 11
    )
