import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.decomposition import PCA, sparse_encode

import lasc_torch as lt
from lasc_torch.ops.lasso import lasso
from tests import reference
from tests.helpers import PYRAMID, blobs, close, fitted, random_bags

BAGS = random_bags([500], 8)
Y = BAGS.values.double()


def _expected(encoder, codes, merge=torch.sum):
    pooled = reference.pool(codes.view(len(codes), encoder.size, 1, -1), BAGS.xy, encoder.pyramid, merge)
    return reference.normalize(pooled, encoder.power, encoder.block_norm)


def _nearest(encoder):
    distances = torch.cdist(Y, encoder.dictionary.centers.double())
    return F.one_hot(distances.argmin(1), encoder.size).double()


def test_fisher_vector_matches_vlfeat(vl):
    encoder, bag = lt.FisherVector(8, 6).fit(blobs(3000, 8)), blobs(5000, 8, seed=2)
    mixture = [getattr(encoder.dictionary, name).numpy() for name in ("means", "variances", "priors")]
    close(encoder([bag]).view(6, 2, 8).transpose(0, 1), vl.fisher(bag.numpy(), *mixture))


def test_fisher_vector_after_pca_follows_the_formula():
    encoder = fitted("fisher", pyramid=PYRAMID)
    pca = PCA(5).fit(blobs(600, 8).double())
    close(encoder.pca_basis.T, pca.components_)
    mixture = encoder.dictionary
    u = (torch.tensor(pca.transform(Y))[:, None] - mixture.means) / mixture.variances.sqrt()
    posteriors = (mixture.priors.log() - (u**2 + mixture.variances.log()).sum(2) / 2).softmax(1)
    codes = torch.stack([u, (u**2 - 1) / 2**0.5], 2) * (posteriors / mixture.priors.sqrt())[:, :, None, None]
    close(encoder(BAGS)[0], reference.normalize(reference.pool(codes, BAGS.xy, PYRAMID), 0.5, 0))


@pytest.mark.parametrize("name", ["vlad", "netvlad"])
def test_vlad_matches_vlfeat(vl, name):
    encoder = fitted(name)
    centers, radius = encoder.dictionary.centers, encoder.dictionary.radius
    soft = (-8 * (torch.cdist(Y, centers.double()) / radius) ** 2).softmax(1)
    assignments = soft if name == "netvlad" else _nearest(encoder)
    close(encoder(BAGS).view(5, 8), vl.vlad(Y.numpy(), centers.numpy(), assignments.numpy()))


def test_bag_of_words():
    encoder = fitted("bag_of_words", pyramid=PYRAMID)
    close(encoder(BAGS)[0], _expected(encoder, _nearest(encoder)))


def test_super_vector():
    encoder = fitted("super_vector")
    counts, centers = _nearest(encoder).sum(0)[:, None], encoder.dictionary.centers
    residuals = (_nearest(encoder).T @ Y - counts * centers) / encoder.dictionary.radius
    close(
        encoder(BAGS)[0],
        F.normalize((torch.cat([0.1 * counts, residuals], 1) / counts.sqrt()).flatten(), dim=0),
    )


@pytest.mark.parametrize(("pooling", "merge"), [("sum", torch.sum), ("max", torch.amax)])
def test_llc(pooling, merge):
    encoder, codes = fitted("llc", pyramid=PYRAMID, pooling=pooling), torch.zeros(500, 9).double()
    for y, code in zip(Y, codes, strict=True):
        offsets = encoder.dictionary.centers - y
        near = offsets.norm(dim=1).argsort()[:3]
        local = offsets[near] @ offsets[near].T
        solution = torch.linalg.solve(local + 1e-4 * local.trace() * torch.eye(3), torch.ones(3).double())
        code[near] = solution / solution.sum()
    close(encoder(BAGS)[0], _expected(encoder, codes, merge))


def _sklearn_codes(values, atoms, alpha):
    options = {"algorithm": "lasso_lars", "alpha": alpha}
    return torch.tensor(sparse_encode(values.double().numpy(), atoms.double().numpy(), **options))


@pytest.mark.parametrize(("pooling", "merge"), [("sum", torch.sum), ("max", torch.amax)])
def test_sparse_coding_matches_scikit_learn(pooling, merge):
    encoder = fitted("sparse_coding", pyramid=PYRAMID, pooling=pooling)
    codes = _sklearn_codes(Y / encoder.dictionary.radius, encoder.dictionary.atoms, 0.15)
    close(encoder(BAGS)[0], _expected(encoder, codes.abs(), merge))


@pytest.mark.parametrize("alpha", [0.01, 0.15, 5.0])
def test_the_lasso_on_coherent_atoms(alpha):
    atoms, values = F.normalize(torch.rand(60, 16)), F.normalize(torch.rand(80, 16))
    indices, coefficients = lasso(values, atoms, alpha)
    ours = torch.zeros(80, 60).scatter_add(1, indices, coefficients).double()

    def objective(codes):
        return (values - codes @ atoms.double()).square().sum(1) / 2 + alpha * codes.abs().sum(1)

    close(objective(ours), objective(_sklearn_codes(values, atoms, alpha)), 1e-6)


def test_dictionary_learning_recovers_planted_atoms():
    planted = F.normalize(torch.randn(8, 20))
    points = (torch.randn(4000, 8) * (torch.rand(4000, 8) < 0.15)) @ planted
    learnt = lt.SparseCoding(20, 16).fit(points, max_samples=4000).dictionary.atoms
    assert np.median((planted @ learnt.T).abs().amax(1)) > 0.99
