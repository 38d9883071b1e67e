import numpy as np
import pytest
import torch

from lasc_torch._support.seeds import seeded
from lasc_torch.learning import splits


@pytest.mark.parametrize("pure", [False, True])
def test_folds_keep_groups_together_and_classes_even(pure):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), rng.integers(1, 9, 60))
    classes = groups % 3 if pure else rng.integers(3, size=len(groups))
    fold = splits.folds(torch.tensor(classes), 5, seeded(0), [f"patient {g}" for g in groups]).numpy()
    assert all(len(set(fold[groups == group])) == 1 for group in range(60))
    shares = np.array([np.bincount(fold[classes == c]) / (classes == c).sum() for c in range(3)])
    assert np.abs(shares - 0.2).max() < 0.04


@pytest.mark.filterwarnings("error")
def test_classes_smaller_than_the_number_of_folds_fill_them_all():
    classes = torch.arange(4)
    assert sorted(splits.folds(classes, 4, seeded(0), classes).tolist()) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="one group for each"):
        splits.folds(classes, 2, seeded(0), [1, 2])
