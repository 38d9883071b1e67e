"""The forms that are exported, against float64 formulas and the ops that they stand in for."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_sample_image

from lasc_torch.ops import portable
from lasc_torch.ops.dense_sift import dense_sift
from lasc_torch.ops.rows import Rows
from tests.helpers import close
from tests.ops import problems, reference


def _case(n_rows, n_entries, k, crowded):
    """Two bags of three regions. If `crowded`, all descriptors have the same entries."""
    values = torch.randn(n_rows, 6, dtype=torch.float64) + 50
    rows = Rows(values, torch.rand(n_rows).double(), torch.randint(6, (n_rows,)), n_bags=2, n_regions=3)
    indices = torch.rand(1 if crowded else n_rows, n_entries).topk(k).indices.expand(n_rows, k)
    centers = torch.randn(n_entries, 6, dtype=torch.float64) + 50
    bases = torch.randn(n_entries, 6, 4, dtype=torch.float64)
    return rows, indices, torch.rand(n_rows, k).double(), centers, bases


def _summed(rows, indices, weights, terms, n_entries):
    sums = terms.new_zeros(rows.n_segments, n_entries, terms.shape[2])
    weighted = (rows.weights[:, None] * weights)[:, :, None] * terms
    return sums.index_put_((rows.segments[:, None], indices), weighted, accumulate=True)


@given(st.sampled_from([1, 63, 64, 65, 700]), st.integers(3, 9), st.integers(1, 3), st.booleans())
def test_tiles_give_the_plain_sums(n_rows, n_entries, k, crowded):
    rows, indices, weights, centers, bases = _case(n_rows, n_entries, k, crowded)
    residuals = rows.values[:, None] - centers[indices]
    z = torch.einsum("nkd,nkdp->nkp", residuals, bases[indices])
    ones = torch.ones_like(weights)[:, :, None]
    close(portable.project(rows.values, indices, centers, bases), z, 1e-10)
    sums = [
        *portable.pool_moments(rows, indices, weights, centers, bases),
        *portable.pool_residuals(rows, indices, weights, centers),
        portable.pool_sparse(rows, indices, weights, rows.values, n_entries),
    ]
    for actual, terms in zip(sums, [z, z * z, ones, residuals, ones, rows.values[:, None]], strict=True):
        close(actual, _summed(rows, indices, weights, terms, n_entries), 1e-9)
    products = _summed(rows, indices, weights, (z[..., None] * z[:, :, None]).flatten(2), n_entries)
    close(portable.pool_products(rows, indices, weights, centers, bases).flatten(2), products, 1e-9)


def test_nan_stays_in_its_own_segment():
    rows, *others = _case(200, 4, 2, crowded=False)
    rows.values[0] = torch.nan
    first, _, _ = portable.pool_moments(rows, *others)
    assert first.isnan().flatten(1).any(1).nonzero().flatten().tolist() == [rows.segments[0]]


def test_subspaces_scored_a_few_at_a_time():
    rows, _, _, centers, bases = _case(20, 300, 1, crowded=False)
    z = torch.einsum("nmd,mdp->nmp", rows.values[:, None] - centers, bases)
    bias = torch.randn(300).double()
    close(portable.subspace_scores(rows.values, centers, bases, bias), bias - z.square().sum(2), 1e-9)


@pytest.mark.parametrize(("channels", "stride", "root"), [(3, 4, True), (1, 3, False)])
def test_dense_sift_with_a_flat_part_and_a_scale_that_does_not_fit(channels, stride, root):
    photo = torch.tensor(load_sample_image("china.jpg")).permute(2, 0, 1)[:channels]
    images = torch.stack([photo[:, 100:161, 150:220], photo[:, 300:361, 300:370]])
    images[1, :, :30] = 200
    values, xy = portable.dense_sift(images, (4, 5, 30), stride, root)
    expected_values, expected_xy = dense_sift(images, (4, 5, 30), stride, root=root, backend="torch")
    assert (expected_values.norm(dim=1) == 0).any()
    close(values, expected_values, 1e-3)
    close(xy, expected_xy, 1e-6)


@pytest.mark.parametrize(("channels", "dtype"), [(3, torch.uint8), (1, torch.float32)])
def test_dense_color(channels, dtype):
    images = torch.stack(problems.images([(channels, 23, 31)] * 2, dtype))
    for found, expected in zip(
        portable.dense_color(images, 4), reference.dense_color(images, 4), strict=True
    ):
        close(found, expected, 1e-6)


def test_an_image_smaller_than_any_descriptor_is_refused():
    with pytest.raises(ValueError, match="smaller than a descriptor"):
        portable.dense_sift(torch.rand(1, 1, 12, 40), (4,), 4, True)
    with pytest.raises(ValueError, match="smaller than a descriptor"):
        portable.dense_color(torch.rand(1, 1, 15, 40), 4)
