import numpy as np
import pytest
import torch

import lasc_torch as lt
from lasc_torch.pipeline.attributions import as_maps, attributions
from tests.helpers import blobs, close, fitted, random_bags


def _leaving_each_out(bag, encoder, scores_of):
    rows = torch.arange(len(bag.values))
    without = [lt.Bags(bag.values[rows != row], [0, len(rows) - 1], bag.xy[rows != row]) for row in rows]
    return scores_of(encoder(bag)) - scores_of(encoder(lt.Bags.cat(without)))


@pytest.mark.parametrize(
    ("name", "reducer"), [("lasc", None), ("lasc", lt.PCA(6)), ("vlad", lt.LDA(shrinkage=0.1))], ids=str
)
def test_they_correlate_with_leaving_each_descriptor_out(name, reducer):
    encoder = fitted(name, pyramid=((1, 1), (2, 1)))
    bags = random_bags([300] * 30, 8)
    labels = torch.arange(30) % 3
    reduce = (lambda codes: codes) if reducer is None else reducer.fit(encoder(bags), labels).transform
    svm = lt.LinearSVM().fit(reduce(encoder(bags)), labels)
    expected = _leaving_each_out(bags[:1], encoder, lambda codes: svm.decision_function(reduce(codes)))
    with torch.inference_mode():
        found = attributions(bags[:1], encoder, svm, reducer)
    assert found.shape == (300, 3)
    assert np.corrcoef(found.flatten(), expected.flatten())[0, 1] > 0.95
    assert found.norm() / expected.norm() == pytest.approx(1, abs=0.15)


def test_they_pass_through_the_mixture_s_products():
    encoder = lt.LASC(16, 5, 8, proximity="mixture", pyramid=((1, 1), (2, 1))).fit(blobs(600, 16))
    bags = random_bags([300] * 30, 16)
    svm = lt.LinearSVM().fit(encoder(bags), torch.arange(30) % 3)
    expected = _leaving_each_out(bags[:1], encoder, svm.decision_function)
    assert np.corrcoef(attributions(bags[:1], encoder, svm).flatten(), expected.flatten())[0, 1] > 0.95


def test_a_sum_near_zero_does_not_drown_the_others_under_a_square_root():
    encoder = lt.VLAD(8, 1, power=0.5).fit(random_bags([100], 8).values)
    bags = random_bags([100] * 12, 8)
    svm = lt.LinearSVM().fit(encoder(bags), torch.arange(12) % 3)
    bag = bags[:1]
    bag.values[:, 0] -= (bag.values[:, 0] - encoder.dictionary.centers[0, 0]).mean() - 1e-5
    expected = _leaving_each_out(bag, encoder, svm.decision_function)
    assert attributions(bag, encoder, svm).norm() / expected.norm() == pytest.approx(1, abs=0.7)


def test_two_classes_weights_and_an_empty_bag():
    encoder = fitted("lasc")
    bags = random_bags([50] * 6 + [0], 8)
    svm = lt.LinearSVM().fit(encoder(bags[:6]), [0, 1] * 3)
    found = attributions(lt.Bags(bags[0], [0, 50], weights=(torch.arange(50) < 40).float()), encoder, svm)
    close(found[:, 0], -found[:, 1])
    close(found[:40], attributions(lt.Bags(bags[0][:40], [0, 40]), encoder, svm))
    assert not found[40:].any()
    assert attributions(bags[6:], encoder, svm).shape == (0, 2)


def test_a_map_keeps_its_sum_and_its_place():
    xy = torch.rand(2000, 2)
    xy[0] = torch.tensor([0.75, 0.25])
    amounts = torch.zeros(2000, 2)
    amounts[0, 0] = 3
    amounts[:, 1] = torch.randn(2000)
    maps = as_maps(amounts, xy, 120, 200)
    close(maps.sum((1, 2)), amounts.sum(0), 2e-2)
    assert np.unravel_index(int(maps[0].argmax()), (120, 200)) == pytest.approx((30, 150), abs=5)


def test_max_pooling_is_refused():
    encoder = fitted("llc", pooling="max", power=1.0)
    bags = random_bags([50] * 6, 8)
    svm = lt.LinearSVM().fit(encoder(bags), [0, 1] * 3)
    with pytest.raises(ValueError, match="pooling='sum'"):
        attributions(bags[:1], encoder, svm)
