"""For each op, a check of any backend against the float64 formula."""

import torch

from lasc_torch.backends.registry import using
from lasc_torch.ops.cluster_scatters import cluster_scatters as cluster_scatters_op
from lasc_torch.ops.dense_color import dense_color
from lasc_torch.ops.dense_sift import dense_sift
from lasc_torch.ops.energies import energies_op
from lasc_torch.ops.glance import glance
from lasc_torch.ops.normalize import normalize_code
from lasc_torch.ops.pool_moments import pool_moments_backward_op, pool_moments_op
from lasc_torch.ops.pool_posteriors import pool_posteriors_op
from lasc_torch.ops.pool_residuals import pool_residuals_op
from lasc_torch.ops.pool_sift_moments import pool_sift_moments
from lasc_torch.ops.project import project_backward_op, project_op
from lasc_torch.ops.pyramid import Pyramid
from lasc_torch.ops.resize import resize
from lasc_torch.ops.search_centers import search_centers_backward_op, search_centers_op
from lasc_torch.ops.search_subspaces import search_subspaces_op
from lasc_torch.ops.smooth_chroma import smooth_chroma
from lasc_torch.ops.spread_centers import spread_centers as spread_centers_op
from tests.helpers import PYRAMID, close
from tests.ops import reference
from tests.ops.problems import N_SEGMENTS

PAIRS = "values indices centers bases"


def _same(actual, expected, tolerance=2e-5):
    """To `tolerance` of the largest expected value."""
    assert actual.shape == expected.shape
    assert actual.dtype == torch.float32
    size = max(1, float(expected.detach().abs().max())) if expected.numel() else 1
    close(actual / size, expected / size, tolerance)


def _all_same(actual, expected, tolerance=2e-5):
    for one, other in zip(actual, expected, strict=True):
        _same(one, other, tolerance)


def _is_the_top(indices, scores):
    """Ties aside."""
    indices = indices.cpu()
    _same(scores.gather(1, indices).float(), scores.topk(indices.shape[1]).values)
    assert (indices.sort().values.diff() > 0).all()


def _gradients(formula, inputs, wanted, grad_outputs):
    inputs = [t.clone().requires_grad_() if place in wanted else t for place, t in enumerate(inputs)]
    return torch.autograd.grad(formula(*inputs), [inputs[place] for place in wanted], grad_outputs)


def search_centers(problem, backend):
    scores = reference.center_scores(*problem.in_float64("values centers"), 0.25)
    for with_log_total in (False, True):
        best, indices, log_total = search_centers_op(
            *problem("values centers"), problem.scale, problem.sizes.k, with_log_total, backend, "float32"
        )
        _is_the_top(indices, scores)
        _same(best, scores.topk(problem.sizes.k).values)
        _same(log_total, scores.logsumexp(1) if with_log_total else scores.new_zeros(len(scores)))


def search_centers_backward(problem, backend):
    def distances(values, indices, centers):
        return (values[:, None] - centers[indices]).square().sum(2)

    inputs = problem.in_float64("values indices centers")
    expected = _gradients(distances, inputs, (0, 2), problem.exact["weights"])
    _all_same(search_centers_backward_op(*problem("weights values indices centers"), backend), expected)


def search_subspaces(problem, backend):
    inputs = problem("values centers bases")
    exact = problem.in_float64("values centers bases")
    indices, _ = search_subspaces_op(*inputs, None, problem.sizes.k, False, backend, "float32")
    # A residual is a difference of two energies of about D, and rounds as those do.
    _is_the_top(indices, reference.subspace_scores(*exact, None) - problem.sizes.dim)
    scores = reference.subspace_scores(*exact, problem.exact["bias"])
    indices, log_total = search_subspaces_op(
        *inputs, *problem("bias"), problem.sizes.k, True, backend, "float32"
    )
    _is_the_top(indices, scores)
    _same(log_total, scores.logsumexp(1))


def project(problem, backend):
    _same(project_op(*problem(PAIRS), backend, "float32"), reference.project(*problem.in_float64(PAIRS)))


def _check_backward(run, expected):
    """`run(to_values, to_dictionary)` gives the gradients of the values, centres, bases and any others."""
    _all_same(run(True, True), expected)
    grad_values, *others = run(False, True)
    assert grad_values.numel() == 0
    _all_same(others, expected[1:])
    _all_same(run(True, False), [expected[0], 0 * expected[1], 0 * expected[2], *expected[3:]])


def project_backward(problem, backend):
    grad = problem.exact["grad_coordinates"]
    expected = _gradients(reference.project, problem.in_float64(PAIRS), (0, 2, 3), grad)
    inputs = problem(f"grad_coordinates {PAIRS}")
    _check_backward(lambda *wanted: project_backward_op(*inputs, *wanted, backend, "float32"), expected)


def energies(problem, backend):
    inside, outside = (reference.energies(*problem.in_float64(PAIRS), residual) for residual in (False, True))
    whole = (inside + outside).clamp(min=1).float()
    for residual, expected in ((False, inside), (True, outside)):
        found = energies_op(*problem(PAIRS), residual, backend, "float32")
        _same(found.cpu() / whole, expected / whole)
        assert (found >= 0).all()


def pool_moments(problem, backend):
    names = f"{PAIRS} weights segments"
    expected = reference.pool_moments(*problem.in_float64(names), N_SEGMENTS)
    _all_same(pool_moments_op(*problem(names), N_SEGMENTS, backend, "float32"), expected)


def pool_moments_backward(problem, backend):
    names = f"{PAIRS} weights segments"
    grads = "grad_first grad_second grad_mass"
    inputs = [*problem.in_float64(names), N_SEGMENTS]
    expected = _gradients(reference.pool_moments, inputs, (0, 2, 3, 4), problem.in_float64(grads))
    given = [problem(grads), *problem(names)]
    _check_backward(lambda *wanted: pool_moments_backward_op(*given, *wanted, backend, "float32"), expected)


def pool_residuals(problem, backend):
    names = "values indices centers weights segments"
    expected = reference.pool_residuals(*problem.in_float64(names), N_SEGMENTS)
    _all_same(pool_residuals_op(*problem(names), N_SEGMENTS, backend), expected)


def pool_posteriors(problem, backend):
    names = "values centers log_variances bias"
    for weighted in (False, True):
        given, exact = (
            [tensors["weights"][:, 0] if weighted else None, tensors["segments"], N_SEGMENTS]
            for tensors in (problem.given, problem.exact)
        )
        expected = reference.pool_posteriors(*problem.in_float64(names), *exact)
        _all_same(pool_posteriors_op(*problem(names), *given, backend, "float32"), expected, 2e-4)


def normalize(problem, backend):
    n, dim, m, _, _ = problem.sizes
    # From nothing to far above the smallest norm.
    factors = torch.tensor([0, 1e-3, 1, 50]).repeat(2 * n * m)[: 2 * n * m].view(n, 2, m, 1, 1)
    pooled = torch.randn(n, 2, m, 2, dim) * factors * torch.rand(n, 2, 1, 1, 1) ** 8
    given = pooled.to(problem.scale.device).mT.contiguous().mT
    for power, block_norm in ((1.0, 1.0), (0.5, 0.75), (1.0, 0.0)):
        expected = reference.normalize(pooled.double(), power, block_norm)
        _same(normalize_code(given, power, block_norm, backend), expected, 2e-6)


def cluster_scatters(problem, backend):
    values, indices, centers = problem.in_float64("values indices centers")
    offsets = values - centers[indices[:, 0]]
    shares = torch.nn.functional.one_hot(indices[:, 0], len(centers)).double()
    expected = torch.einsum("nm,ni,nj->mij", shares, offsets, offsets)
    values, indices, centers = problem("values indices centers")
    with using(backend):
        _same(cluster_scatters_op(values, indices[:, 0], centers[:-1]).float(), expected[:-1])


def spread_centers(problem, backend):
    # Whole numbers round in no precision.
    points = (3 * torch.randn(problem.sizes.n + 1, problem.sizes.dim)).round()
    draws = torch.rand(problem.sizes.m, problem.sizes.k, dtype=torch.float64)
    with using(backend):
        found = spread_centers_op(*(each.to(problem.scale.device) for each in (points, draws)))
    assert found.tolist() == reference.spread_centers(points.double(), draws)


OF_DESCRIPTORS = {
    check.__name__: check
    for check in (
        search_centers,
        search_centers_backward,
        search_subspaces,
        project,
        project_backward,
        energies,
        pool_moments,
        pool_moments_backward,
        pool_residuals,
        pool_posteriors,
        normalize,
        cluster_scatters,
        spread_centers,
    )
}


def check_dense_sift(images, bin_sizes, stride, backend, device):
    given = [image.to(device) for image in images]
    # A root magnifies the rounding of entries near zero.
    for root, tolerance in ((False, 2e-5), (True, 2e-3)):
        expected = reference.dense_sift(images, bin_sizes, stride, root)
        _all_same(dense_sift(given, bin_sizes, stride, root=root, backend=backend), expected, tolerance)
    chosen = torch.arange(len(expected[0]))[::3]
    found = dense_sift(given, bin_sizes, stride, root=True, chosen=chosen.to(device), backend=backend)
    _all_same(found, [result[chosen] for result in expected], tolerance)


def check_dense_color(images, cell_sizes, stride, backend, device):
    """It chooses every `stride`-th row."""
    given = [image.to(device) for image in images]
    for cell_size in cell_sizes:
        expected = reference.dense_color(images, cell_size)
        _all_same(dense_color(given, cell_size, backend=backend), expected, 1e-6)
        chosen = torch.arange(len(expected[0]))[::stride]
        found = dense_color(given, cell_size, chosen=chosen.to(device), backend=backend)
        _all_same(found, [result[chosen] for result in expected], 1e-6)


def check_resize(images, bin_sizes, stride, backend, device):
    for shape in ((bin_sizes[0], 11 * stride), (47, 9)):
        found = resize([image.to(device) for image in images], *shape, backend=backend)
        _same(found, torch.stack([reference.resize(image, *shape) for image in images]), 1e-5)


def check_glance(images, bin_sizes, stride, backend, device):
    images = [*images, images[0][:, :3], images[0][:, :, :5] * 0]
    found = glance([image.to(device) for image in images], backend=backend)
    _same(found, torch.tensor([reference.glance(image) for image in images]), 1e-6)


def check_smooth_chroma(images, bin_sizes, stride, backend, device):
    sides = [(2 * image.shape[1] + 1, 2 * image.shape[2] + stride) for image in images]
    given, expected = zip(*(reference.jpeg_of_noise(*each) for each in sides), strict=True)
    grey = torch.randint(256, (1, 5, 7), dtype=torch.uint8)
    spans = torch.tensor([[2, 2]] * len(given) + [[1, 1]] * 2)
    found = smooth_chroma([each.to(device) for each in (*given, grey, given[0])], spans, backend=backend)
    assert not torch.equal(given[0], expected[0])
    assert all(map(torch.equal, (each.cpu() for each in found), (*expected, grey, given[0])))


def check_pool_sift_moments(images, bin_sizes, stride, backend, device):
    for position in (0.0, 0.75):
        _check_sift_moments_at(position, images, bin_sizes, stride, backend, device)


def _check_sift_moments_at(position, images, bin_sizes, stride, backend, device):
    dim = 130 if position else 128
    generator = torch.Generator().manual_seed(stride)
    centers = torch.rand(7, dim, generator=generator) / 6
    bases = torch.linalg.qr(torch.randn(7, dim, 5, generator=generator)).Q
    pyramid = Pyramid(PYRAMID)
    expected = []
    for image in images:
        values, xy = reference.dense_sift([image], bin_sizes, stride, False)
        if position:
            values = torch.cat([values, position * (xy.double() - 0.5)], 1)
        scores, indices = reference.center_scores(values, centers.double(), 9).topk(3)
        dictionary = (centers.double(), bases.double())
        expected.append(
            reference.pool_moments(values, indices, *dictionary, scores.softmax(1), pyramid.regions(xy), 8)
        )
    found = pool_sift_moments(
        [image.to(device) for image in images],
        bin_sizes,
        stride,
        centers.to(device),
        bases.to(device),
        root=False,
        scale=torch.tensor(9.0, device=device),
        k=3,
        pyramid=pyramid,
        position=position,
        backend=backend,
    )
    _all_same(found, [torch.cat(sums) for sums in zip(*expected, strict=True)], 1e-4)


OF_IMAGES = {
    "dense_sift": check_dense_sift,
    "dense_color": check_dense_color,
    "resize": check_resize,
    "smooth_chroma": check_smooth_chroma,
    "glance": check_glance,
    "pool_sift_moments": check_pool_sift_moments,
}
