import numpy as np

from lasc_torch.svm.linear import LinearSVM
from tests.cli.helpers import lasc


def test_only_copies_make_groups_of_the_rows_of_a_plain_table(tmp_path, monkeypatch):
    given = []
    fit = LinearSVM.fit

    def noting_groups(self, *arguments, groups=None):
        given.append(groups is not None)
        return fit(self, *arguments, groups=groups)

    monkeypatch.setattr(LinearSVM, "fit", noting_groups)
    features = np.random.default_rng(0).normal(size=(40, 6))
    for n_copies in (1, 2):
        rows = np.arange(40).repeat(n_copies)
        np.savez(tmp_path / "table.npz", features=features[rows], labels=rows % 2)
        given.clear()
        lasc("reduce", tmp_path / "table.npz", "--methods", "pca", "--sizes", 2, "--out", tmp_path / "out")
        assert any(given) == (n_copies > 1)
