"""Dictionaries from other libraries give those libraries' results."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.cluster import BisectingKMeans, KMeans, MiniBatchKMeans
from sklearn.mixture import GaussianMixture
from torch import nn

import lasc_torch as lt
from tests.helpers import blobs, close

POINTS = blobs(1500, 8).double().numpy()
BAG = blobs(300, 8, seed=2)


def _mixture(covariance_type="diag"):
    return GaussianMixture(4, covariance_type=covariance_type, random_state=0).fit(POINTS)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_kmeans(kind):
    kmeans = kind(5, random_state=0).fit(POINTS)
    bag = BAG.double().numpy()
    is_member = np.eye(5)[kmeans.predict(bag)]
    close(lt.BagOfWords.from_sklearn(kmeans).pool([BAG]).flatten(), is_member.sum(0))
    residuals = torch.tensor(is_member.T @ bag - is_member.sum(0)[:, None] * kmeans.cluster_centers_)
    close(lt.VLAD.from_sklearn(kmeans)([BAG]), F.normalize(F.normalize(residuals).view(1, -1)))
    squares = torch.tensor(kmeans.transform(bag) ** 2)
    shares = (-8 * squares / np.mean(kmeans.transform(POINTS).min(1) ** 2)).softmax(1)
    soft = shares.T @ BAG.double() - shares.sum(0)[:, None] * torch.tensor(kmeans.cluster_centers_)
    netvlad = lt.VLAD.from_sklearn(kmeans, assignment="soft", trainable=True)
    close(netvlad([BAG]), F.normalize(F.normalize(soft).view(1, -1)))


@pytest.mark.parametrize("kind", [lt.LLC, lt.SuperVector])
def test_every_codebook_takes_the_centres(kind):
    kmeans = BisectingKMeans(6, random_state=0).fit(POINTS)
    encoder = kind.from_sklearn(kmeans, k=2)
    close(encoder.dictionary.centers, kmeans.cluster_centers_)
    close(encoder([BAG]).norm(), 1.0)


@pytest.mark.parametrize("covariance_type", ["diag", "spherical"])
def test_the_sums_are_the_gradients_of_scikit_learn_s_likelihood(covariance_type):
    mixture = _mixture(covariance_type)
    bag = BAG.double().numpy()
    variances = mixture.covariances_.reshape(4, -1)
    z = (bag[:, None] - mixture.means_) / np.sqrt(variances)
    weights = mixture.predict_proba(bag) / np.sqrt(mixture.weights_)
    expected = np.einsum("nm,nmod->mod", weights, np.stack([z, (z**2 - 1) / np.sqrt(2)], 2))
    close(lt.FisherVector.from_sklearn(mixture).pool([BAG])[0, 0] / 300, expected / 300)


def test_scikit_image_s_vector_has_priors_first_and_the_other_sign_for_variances():
    feature = pytest.importorskip("skimage.feature")
    mixture = feature.learn_gmm(POINTS, n_modes=4, gm_args={"covariance_type": "diag", "random_state": 0})
    sums = lt.FisherVector.from_sklearn(mixture).pool([BAG])[0, 0] / len(BAG)
    ours = torch.cat([sums[:, 0].flatten(), -sums[:, 1].flatten()])
    close(ours, feature.fisher_vector(BAG.double().numpy(), mixture)[4:])


def _netvlad(maps, centroids, conv):
    """Eq. 4 of Arandjelovic et al. (2016), with intra-normalisation and then L2."""
    shares = conv(maps).softmax(1).flatten(2)
    residuals = maps.flatten(2).mT[:, None] - centroids[:, None]
    sums = (shares[..., None] * residuals).sum(2)
    return F.normalize(F.normalize(sums, dim=2).flatten(1)), sums


@pytest.mark.parametrize("bias", [False, True])
def test_netvlad_s_codes_and_gradients_even_where_a_cluster_is_faint(bias):
    maps = F.normalize(torch.randn(3, 8, 2, 2))
    centroids = F.normalize(torch.randn(12, 8))
    conv = nn.Conv2d(8, 12, 1, bias=bias)
    conv.weight.data = 12 * centroids[:, :, None, None]
    expected, sums = _netvlad(maps, centroids, conv)
    assert sums.norm(dim=2).min() < 1e-3
    vlad = lt.VLAD.from_netvlad(centroids, conv.weight, conv.bias, trainable=True)
    codes = vlad(maps)
    close(codes, expected)
    (codes[:, ::3].sum() + expected[:, ::3].sum()).backward()
    close(vlad.assigner.weight.grad, conv.weight.grad.flatten(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lt.VLAD.from_sklearn(KMeans()), "takes a fitted KMeans"),
        (lambda: lt.VLAD.from_sklearn(_mixture()), "takes a fitted KMeans"),
        (lambda: lt.FisherVector.from_sklearn(GaussianMixture()), "takes a fitted GaussianMixture"),
        (lambda: lt.FisherVector.from_sklearn(_mixture("full")), "covariance_type='diag'"),
        (lambda: lt.FisherVector.from_sklearn(_mixture(), pca_dim=8), "leave out pca_dim"),
        (lambda: lt.VLAD.from_netvlad(torch.zeros(4, 8), torch.zeros(8, 4, 1, 1)), "must have shape"),
    ],
)
def test_what_cannot_be_taken_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
