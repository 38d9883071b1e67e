import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture

import lasc_torch as lt
from lasc_torch._support.seeds import seeded
from lasc_torch.dictionary.sampling import Reservoir
from lasc_torch.dictionary.subspaces import local_pca
from tests.helpers import blobs, close


@given(st.integers(1, 30_000))
def test_the_reservoir_is_even_and_bounded(batch):
    reservoir = Reservoir(2000, seeded(batch)).extend(torch.arange(50_000.0)[:, None].split(batch + 99))
    assert len(reservoir.rows.unique()) == 2000
    assert reservoir.rows.untyped_storage().nbytes() == 2000 * 4
    assert (reservoir.rows.histc(5, 0, 50_000) - 400).abs().max() < 80


@pytest.mark.parametrize(("dim", "tolerance"), [(12, 1e-5), (600, 1e-3)])
def test_local_pca_against_numpy(dim, tolerance):
    points, labels = torch.randn(300, dim) * 0.7 ** torch.arange(dim) + 100, torch.arange(300) % 3
    labels[5:] %= 2
    centers = torch.stack([points[labels == i].mean(0) for i in range(3)])
    bases, variances, mean_variance, total_variances = local_pca(points, labels, centers, 4, 8.0, 0)
    offsets = (points.double() - centers[labels]).numpy()
    close(mean_variance, (offsets**2).mean(), 1e-5)
    for i in range(3):
        own = offsets[labels == i]
        values, vectors = np.linalg.eigh((own.T @ own + 8 * offsets.T @ offsets / 300) / (len(own) + 8))
        vectors = vectors[:, :-5:-1]
        close(total_variances[i], values.sum(), tolerance)
        close(variances[i], values[:-5:-1].copy(), tolerance)
        close(bases[i], vectors * np.sign(vectors[np.abs(vectors).argmax(0), range(4)]), tolerance)


def test_small_clusters_warn_and_still_get_orthonormal_bases():
    with pytest.warns(UserWarning, match="fewer points than subspace_dim=32"):
        bases = lt.LASC(700, 4, 32).fit(blobs(60, 700)).dictionary.bases
    close(bases.mT @ bases, torch.eye(32).expand(4, -1, -1))


def test_k_subspaces_lowers_the_residual():
    points = blobs(2000, 8)
    plain, refined = (lt.LASC(8, 6, 3, 1, proximity="residual", refine=n).fit(points) for n in (0, 3))
    assert refined.residuals(points).mean() < 0.95 * plain.residuals(points).mean()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_em_takes_scikit_learn_s_steps():
    points = blobs(3000, 5) + 200
    mixture = lt.FisherVector(5, 4, n_iter=1).fit(points).dictionary
    priors = mixture.priors.double() / mixture.priors.double().sum()
    start = {
        "means_init": mixture.means.clone(),
        "precisions_init": 1 / mixture.variances,
        "weights_init": priors,
    }
    start = {name: tensor.double().numpy() for name, tensor in start.items()}
    peer = GaussianMixture(4, covariance_type="diag", max_iter=5, tol=0, **start).fit(points.double())
    for _ in range(5):
        mixture.em_step(points, torch.tensor(1e-6))
    close(mixture.means - 200, peer.means_ - 200, 1e-3)
    close(mixture.variances, peer.covariances_, 1e-3)
    close(mixture.priors, peer.weights_, 1e-3)
