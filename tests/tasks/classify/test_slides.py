"""Few bags in unequal classes, and long bags with a few foreign instances."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import lasc_torch as lt
from benchmarks.accuracy.bags import read
from testbed.slides import Slides


@pytest.mark.parametrize("counts", [(7, 2), (2, 7), (20, 3), (10, 3, 2)])
@pytest.mark.parametrize(("n_tissues", "length"), [(1, 18), (8, 250)])
def test_a_class_of_few_bags_is_found(counts, n_tissues, length):
    def accuracy(slides):
        return lt.BagClassifier().fit(*slides.uneven(counts)).score(*slides.uneven([20] * len(counts)))

    assert np.mean([accuracy(Slides(seed, 64, n_tissues, (length, length))) for seed in range(3)]) > 0.9


def test_a_class_of_few_real_bags_is_found(data):
    bags, labels = read(data / "bags/elephant.csv")
    accuracies = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        rows = np.r_[rng.choice(np.flatnonzero(labels == 0), 20), rng.choice(np.flatnonzero(labels), 3)]
        model = lt.BagClassifier().fit([bags[row] for row in rows], labels[rows])
        accuracies.append(
            balanced_accuracy_score(np.delete(labels, rows), np.delete(model.predict(bags), rows))
        )
    assert np.mean(accuracies) > 0.62


@pytest.mark.parametrize("scattered", [False, True])
def test_a_few_foreign_instances_decide_and_get_the_credit(scattered):
    slides = Slides(0, 32, lengths=(300, 1500))
    model = lt.BagClassifier(max_samples=20_000).fit(*slides.rare(40, scattered))
    assert model.score(*slides.rare(40, scattered)) >= 0.95
    for count in (2, 7):
        bag = slides.with_foreign(count, scattered)
        amounts = model.attributions(bag)[:, 1]
        assert set(np.argsort(-amounts)[:count]) == set(range(count))
        assert amounts[:count].min() > 0
