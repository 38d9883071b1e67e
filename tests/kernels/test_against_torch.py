"""On CUDA where there is one, and otherwise in Triton's interpreter."""

import pytest
import torch

import lasc_torch as lt
from lasc_torch.encoders.base import with_settings
from lasc_torch.experiments.diagnosis import TOLERANCE, check_kernels
from lasc_torch.ops.pool_moments import pool_moments_backward_op, pool_moments_op
from lasc_torch.ops.portable import center_scores, subspace_scores
from lasc_torch.ops.project import project_backward_op, project_op
from lasc_torch.ops.search_centers import search_centers_op
from lasc_torch.ops.search_subspaces import search_subspaces_op
from tests import reference
from tests.helpers import PYRAMID, blobs, close, fitted, random_bags

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SHAPES = [(0, 5, 3, 2, 1), (1, 19, 7, 5, 3), (70, 45, 11, 18, 5), (140, 16, 2, 16, 2), (20, 150, 4, 70, 1)]
awkward = pytest.mark.parametrize(("n", "dim", "m", "p", "k"), SHAPES)


def _problem(n, dim, m, p, k, device):
    """Nothing here is contiguous."""
    values, centers = (
        torch.randn(dim, n, device=device).T + 50,
        torch.randn(m, 2 * dim, device=device)[:, ::2] + 50,
    )
    bases = torch.linalg.qr(torch.randn(m, dim, p, device=device)).Q
    return values, torch.rand(n, m, device=device).argsort(1)[:, :k], centers, bases


@pytest.mark.parametrize(("n", "dim", "m", "p", "k"), [*SHAPES, (9, 20, 70, 1, 4)])
def test_center_search(n, dim, m, p, k, device):
    values, _, centers, _ = _problem(n, dim, m, p, k, device)
    scale = torch.tensor(0.3, device=device)
    best, indices, total = search_centers_op(values, centers, scale, k, True, "triton", "float32")
    scores = center_scores(values.double(), centers.double(), 0.3)
    close(best, scores.topk(k).values)
    close(scores.gather(1, indices), best)
    close(total, scores.logsumexp(1))


@awkward
@pytest.mark.parametrize("likelihood", [True, False])
def test_subspace_search(n, dim, m, p, k, likelihood, device):
    values, _, centers, bases = _problem(n, dim, m, p, k, device)
    bias = torch.randn(m, device=device) if likelihood else None
    indices, total = search_subspaces_op(values, centers, bases, bias, k, likelihood, "triton", "float32")
    scores = subspace_scores(values.double(), centers.double(), bases.double(), bias)
    close(scores.gather(1, indices), scores.topk(k).values)
    if likelihood:
        close(total, scores.logsumexp(1))


@awkward
def test_pooling_projection_and_backward(n, dim, m, p, k, device):
    problem = _problem(n, dim, m, p, k, device)
    weights, grad = torch.rand(k, n, device=device).T, torch.randn(p, k, n, device=device).permute(2, 1, 0)
    segments = torch.randint(2, (n,), device=device) * 2
    grads = [torch.randn(m, 3, width, device=device).transpose(0, 1) for width in (p, p, 1)]

    def results(backend):
        options = backend, "float32"
        yield from pool_moments_op(*problem, weights, segments, 3, *options)
        yield from pool_moments_backward_op(grads, *problem, weights, segments, True, True, *options)
        yield project_op(*problem, *options)
        yield from project_backward_op(grad, *problem, True, True, *options)

    for ours, expected in zip(results("triton"), results("torch"), strict=True):
        close(ours, expected)


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_opcheck(backend, device):
    values, indices, centers, bases = _problem(9, 6, 3, 2, 2, device)
    options, plain = (backend, "float32"), (values, indices, centers, bases)
    values, centers, bases = (t.clone().requires_grad_() for t in (values, centers, bases))
    weights, scale = torch.rand(9, 2, device=device, requires_grad=True), torch.ones((), device=device)
    grads = [torch.randn(2, 3, width, device=device) for width in (2, 2, 1)]
    for op, arguments in (
        (pool_moments_backward_op, (grads, *plain, weights.detach(), indices[:, 0] % 2, True, True)),
        (search_centers_op, (values, centers, scale, 2, True)),
        (search_subspaces_op, (plain[0], *plain[2:], None, 2, False)),
        (project_op, (values, indices, centers, bases)),
        (project_backward_op, (torch.rand(9, 2, 2, device=device), *plain, True, True)),
        (pool_moments_op, (values, indices, centers, bases, weights, indices[:, 0] % 2, 2)),
    ):
        # The values lie near 50, where float32 steps by 4e-6.
        outcomes = torch.library.opcheck(op, (*arguments, *options), atol=2e-4, rtol=1e-5)
        assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["lasc", "likelihood", "residual"])
def test_the_whole_encoder(name, device):
    encoder = with_settings(fitted(name, 19, pyramid=PYRAMID).to(device), backend="triton")
    bags = random_bags([90, 0, 1, 5], 19).to(device)
    expected = reference.lasc_code(encoder, bags)
    bags.values[-1, 0] = torch.nan
    codes = encoder(bags)
    close(codes[:3], expected[:3])
    assert codes[3].isnan().all()


def test_ties_give_distinct_winners(device):
    values, centers = torch.zeros(3, 4, device=device), torch.ones(70, 4, device=device)
    indices = search_centers_op(values, centers, centers[0, 0], 5, False, "triton", "float32")[1]
    assert all(len(set(row)) == 5 for row in indices.tolist())


@pytest.mark.parametrize(("precision", "bound"), [("tf32", 2e-3), ("bfloat16", 2e-2)])
def test_reduced_precision(precision, bound, device):
    problem = _problem(50, 45, 3, 18, 2, device)
    exact, rounded = project_op(*problem, "torch", "float32"), project_op(*problem, "triton", precision)
    assert (rounded - exact).norm() < bound * exact.norm()


def test_tile_shapes_do_not_change_the_bits(device, monkeypatch):
    if device.type == "cpu":
        pytest.skip("the interpreter's products come from NumPy, whose rounding goes with the shape")
    encoder, bag = with_settings(fitted("lasc", 19).to(device), backend="triton"), blobs(500, 19).to(device)
    expected = encoder([bag])
    monkeypatch.setattr("lasc_torch.backends.triton.search_centers._ROWS", 128)
    assert torch.equal(encoder([bag]), expected)


@pytest.mark.parametrize(("bin_sizes", "stride"), [((4, 6), 4), ((3,), 5), ((1, 40), 7)])
def test_dense_sift(bin_sizes, stride, device):
    images = torch.rand(2, 1, 41, 33, device=device).mT
    images[1, :, :25] = 0.5
    for transform, tolerance in (("plain", 1e-5), ("root", 1e-3)):
        sifts = (lt.DenseSIFT(bin_sizes, stride, transform=transform, backend=b) for b in ("triton", "torch"))
        close(*(sift(images).values for sift in sifts), tolerance)


def test_the_check_that_users_run_notices_a_wrong_kernel(device, monkeypatch):
    from lasc_torch.backends.triton import dense_sift as sift

    monkeypatch.setattr(sift, "vote", lambda images, vote=sift.vote: vote(images).roll(1, 3))
    assert [name for name, error in check_kernels(device).items() if error > TOLERANCE] == ["dense SIFT"]


def test_offsets_past_two_to_the_31(device):
    """Untouched pages cost no memory, so 8.6 GB of descriptors fit wherever the test runs."""
    from lasc_torch.backends.triton import project

    n, dim = 2**17 + 2, 2**14
    try:
        values = torch.empty(n, dim, device=device)
    except RuntimeError:
        pytest.skip("8.6 GB cannot be reserved")
    values[-1] = torch.randn(dim)
    center, directions = torch.zeros(1, dim, device=device), torch.randn(1, 2, dim, device=device) / 128
    last, out = torch.tensor([n - 1], device=device), torch.zeros(n, 2, device=device)
    bounds = torch.tensor([0, 1], device=device)
    blocks = {"BLOCK_N": 16, "BLOCK_D": 128, "BLOCK_P": 16, "MODE": "ieee"}
    project.project_kernel[1, 1](values, center, directions, last, bounds, out, D=dim, P=2, K=1, **blocks)
    close(out[-1], directions[0] @ values[-1])
    encoder = lt.LASC(dim, 1, 1, 1).to(device)
    encoder.dictionary.bases.copy_(directions[:, :1].mT)
    encoder.fitted.fill_(True)
    close(encoder.pool(lt.Bags(values, [0, n - 1, n])[1:])[0, 0, 0, 0], out[-1, :1])
