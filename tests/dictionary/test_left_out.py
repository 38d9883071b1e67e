import numpy as np
import pytest
import torch

from lasc_torch.dictionary.left_out import SharedClusters
from tests.helpers import close


def _points(n, dim):
    """Four clusters, far from each other and from the origin, each with its own falling variances."""
    turns = torch.linalg.qr(torch.randn(4, dim, dim)).Q
    spread = torch.randn(4, n // 4, dim) / torch.arange(1, dim + 1)
    return (spread @ turns + 3 * torch.randn(4, 1, dim) + 50).flatten(0, 1)[torch.randperm(n)]


@pytest.mark.parametrize(("dim", "tolerance"), [(12, 1e-4), (100, 2e-3)], ids=["directly", "by iteration"])
@pytest.mark.parametrize("share", [0, 0.3])
def test_each_subspace_is_the_pca_of_the_points_that_are_left(dim, tolerance, share):
    points = _points(4000, dim)
    is_left_out = torch.rand(4000) < share
    clusters = SharedClusters(points, 4, seed=0)
    centers, pca = clusters.without(is_left_out, 5, shrinkage=0)
    for cluster in range(4):
        members = points[(clusters.labels == cluster) & ~is_left_out].double().numpy()
        covariance = np.cov(members.T, bias=True)
        variances = np.linalg.eigvalsh(covariance)[::-1][:5].copy()
        basis = pca.bases[cluster].double().numpy()
        close(centers[cluster], members.mean(0), 1e-5)
        close(basis.T @ basis, np.eye(5), 1e-5)
        close(np.diag(basis.T @ covariance @ basis) / variances, np.ones(5), tolerance)
        close(pca.variances[cluster] / torch.tensor(variances), np.ones(5), tolerance)


def test_a_cluster_that_owes_itself_to_what_is_left_out_is_dropped():
    points = torch.cat([_points(2000, 12), torch.randn(300, 12) / 10])
    is_left_out = torch.arange(2300) >= 2005
    clusters = SharedClusters(points, 5, seed=0)
    assert clusters.without(is_left_out & False, 3, 8)[0].norm(dim=1).min() < 1
    centers, pca = clusters.without(is_left_out, 3, 8)
    assert len(centers) == len(pca.bases) == 4
    assert centers.norm(dim=1).min() > 100


@pytest.mark.filterwarnings("ignore:.*clusters are empty")
def test_points_that_are_all_alike_give_finite_subspaces():
    centers, pca = SharedClusters(torch.ones(900, 100), 3, seed=0).without(torch.arange(900) < 200, 4, 8)
    assert (centers == 1).all()
    assert pca.bases.isfinite().all()
    assert (pca.variances > 0).all()
