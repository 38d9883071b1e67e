import pytest
import torch

from lasc_torch.ops.dense_color import dense_color_op
from lasc_torch.ops.dense_sift import dense_sift_op
from lasc_torch.ops.energies import energies_op
from lasc_torch.ops.normalize import normalize_op
from lasc_torch.ops.pool_moments import pool_moments_backward_op, pool_moments_op
from lasc_torch.ops.pool_posteriors import pool_posteriors_op
from lasc_torch.ops.pool_products import sum_products_op
from lasc_torch.ops.pool_residuals import pool_residuals_op
from lasc_torch.ops.project import project_backward_op, project_op
from lasc_torch.ops.resize import resize_op
from lasc_torch.ops.search_centers import search_centers, search_centers_backward_op, search_centers_op
from lasc_torch.ops.search_subspaces import search_subspaces_op
from tests.ops.conformance import PAIRS
from tests.ops.problems import N_SEGMENTS, Problem, Sizes


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "auto"])
def test_schemas_fakes_and_gradients_pass_opcheck(backend, device):
    problem = Problem(Sizes(9, 6, 3, 2, 2), device, offset=0)
    indices, segments = problem("indices segments")
    values, centers, bases, weights = (
        t.clone().requires_grad_() for t in problem("values centers bases weights")
    )
    grads = problem("grad_first grad_second grad_mass")
    options = (backend, "float32")
    calls = {
        search_centers_op: (values, centers, problem.scale, 2, True, *options),
        search_centers_backward_op: (*problem("weights values indices centers"), backend),
        search_subspaces_op: (*problem("values centers bases"), None, 2, False, *options),
        project_op: (values, indices, centers, bases, *options),
        project_backward_op: (*problem(f"grad_coordinates {PAIRS}"), True, True, *options),
        energies_op: (*problem(PAIRS), True, *options),
        pool_moments_op: (values, indices, centers, bases, weights, segments, N_SEGMENTS, *options),
        pool_moments_backward_op: (grads, *problem(f"{PAIRS} weights segments"), True, True, *options),
        sum_products_op: (
            values,
            weights[:, :1].detach().clone().requires_grad_(),
            segments[:, None],
            N_SEGMENTS,
            *options,
        ),
        pool_residuals_op: (*problem("values indices centers weights segments"), N_SEGMENTS, backend),
        pool_posteriors_op: (
            *problem("values centers log_variances bias"),
            None,
            segments,
            N_SEGMENTS,
            *options,
        ),
        dense_sift_op: (torch.rand(300, device=device), [1, 15, 20], [4], 4, True, None, backend),
        resize_op: (torch.rand(900, device=device), [3, 15, 20], 4, 6, backend),
        normalize_op: (torch.rand(2, 3, 4, 2, 5, device=device), 0.5, 1.0, backend),
        dense_color_op: (torch.rand(900, device=device), [3, 15, 20], 3, None, backend),
    }
    for op, arguments in calls.items():
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("with_log_total", [False, True])
def test_the_gradient_of_the_center_search(with_log_total):
    values, centers = (t.requires_grad_() for t in Problem(Sizes(6, 4, 5, 1, 2)).in_float64("values centers"))

    def scores(values, centers):
        found = search_centers(values, centers, 2, torch.tensor(0.3).double(), with_log_total=with_log_total)
        return found.scores + found.log_total[:, None] * with_log_total

    assert torch.autograd.gradcheck(scores, (values, centers))
