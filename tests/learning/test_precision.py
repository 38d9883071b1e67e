"""No result depends on the autocast or TF32 setting that the caller trains a network under."""

from contextlib import contextmanager

import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import lasc_torch as lt
from lasc_torch.learning.precision import full_precision
from lasc_torch.learning.shards import Shards
from lasc_torch.ops.scatter import gram_matrix
from lasc_torch.reduction.repulsion import Repulsion
from lasc_torch.svm import choice_of_space
from tests.helpers import close

aten = torch.ops.aten
PRODUCTS = (aten.mm, aten.bmm, aten.mv, aten.addmm, aten.addmm_)
DIGITS, LABELS = (torch.tensor(array[:300]) for array in load_digits(return_X_y=True))
ROWS = (DIGITS / 16 + 3).float()
ESTIMATORS = [
    lt.LinearSVM((0.01, 0.1)),
    lt.VarianceThreshold(),
    lt.GeneticSelector(4, 1, C=0.01),
    lt.GeneticSelector(4, 1, fitness="centroid"),
    lt.PCA(8, whiten=True),
    lt.LDA(),
    lt.TSNE(max_iter=4),
    lt.MDS(max_iter=10),
]


class _Products(TorchDispatchMode):
    """Notes the dtype of every product, and rounds float32 factors to TF32 as a tensor core does."""

    def __init__(self, rounds):
        super().__init__()
        self.rounds = rounds
        self.dtypes = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket in PRODUCTS:
            self.dtypes.add(args[-1].dtype)
            if self.rounds and args[-1].dtype == torch.float32:
                args = (*args[:-2], *((t.view(torch.int32) & -8192).view(t.dtype) for t in args[-2:]))
        return func(*args, **(kwargs or {}))


@contextmanager
def tf32():
    torch.set_float32_matmul_precision("high")
    try:
        with _Products(rounds=True):
            yield
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("setting", [tf32, lambda: torch.autocast("cpu")], ids=["tf32", "autocast"])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_every_estimator(estimator, setting):
    def outputs():
        fitted = clone(estimator).fit(ROWS[:200], LABELS[:200])
        return (getattr(fitted, "transform", None) or fitted.decision_function)(ROWS[200:] + 1e-3)

    expected = outputs()
    with setting():
        actual = outputs()
    assert actual.dtype == torch.float32
    close(actual / expected.std(), expected / expected.std(), 1e-2 if "TSNE" in str(estimator) else 1e-4)


def test_the_emulation_rounds_and_split_products_do_not(monkeypatch):
    monkeypatch.setattr("lasc_torch.learning.precision._TILE_FLOATS", 500)
    left, right = torch.randn(30, 70), torch.randn(70, 20)
    expected = left.double() @ right.double()
    with tf32():
        assert (left @ right - expected).abs().max() > 1e-3
        with full_precision():
            close(left @ right, expected, 2e-5)
            close(left @ right[:, 0], expected[:, 0], 2e-5)
            close(torch.ones(30, 20).addmm_(left, right, alpha=-2), 1 - 2 * expected, 4e-5)


def test_repulsion_in_a_wide_embedding():
    points = 40 * torch.randn(400, 3)
    expected = Repulsion()(points.double())(points.double())
    with tf32():
        close(Repulsion()(points)(points), expected, 2e-2)


@pytest.mark.parametrize("shape", [(100, 300), (300, 40)])
def test_where_float64_is_slow_the_svm_has_no_product_in_it(shape, monkeypatch):
    rows = torch.nn.functional.normalize(torch.randn(shape) + LABELS[: shape[0], None] / 9)
    expected = lt.LinearSVM((1, 100)).fit(rows, LABELS[: shape[0]])
    monkeypatch.setattr(choice_of_space, "has_fast_float64", lambda _: False)
    with _Products(rounds=False) as products:
        svm = lt.LinearSVM((1, 100)).fit(rows, LABELS[: shape[0]])
    assert products.dtypes == {torch.float32}
    close(svm.decision_function(rows), expected.decision_function(rows), 5e-2)


@pytest.mark.parametrize("block_rows", [1500, 400])
def test_the_gram_matrix_takes_little_more_than_a_triangle(block_rows):
    rows = torch.randn(1500, 20)
    with FlopCounterMode(display=False) as counter:
        gram = Shards(rows.split(block_rows), rows.device).gram()
    close(gram, rows.double() @ rows.double().T)
    assert counter.get_total_flops() < 1.08 * 1500**2 * 20


@pytest.mark.parametrize("setting", ["highest", "medium"])
def test_the_gram_matrix_of_long_rows_keeps_float32_s_digits(setting):
    rows = torch.rand(150, 20_000)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(setting)
    try:
        with torch.autocast("cpu"), full_precision():
            gram = gram_matrix(rows)
    finally:
        torch.set_float32_matmul_precision(before)
    torch.testing.assert_close(gram.double(), rows.double() @ rows.double().T, rtol=1e-5, atol=0)
