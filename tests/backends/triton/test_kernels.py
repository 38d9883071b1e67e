"""What is particular to the kernels. `tests/ops` holds each of them to its float64 formula."""

import pytest
import torch

import lasc_torch as lt
from lasc_torch.backends.registry import BACKENDS
from lasc_torch.backends.triton import dense_sift
from lasc_torch.backends.triton.agreement import compare
from lasc_torch.backends.triton.cases import Sizes, usual_cases
from lasc_torch.backends.triton.chunks import Chunks
from lasc_torch.backends.triton.launch import diverted
from lasc_torch.backends.triton.pool_moments import pool_moments, pool_moments_backward
from lasc_torch.backends.triton.pool_residuals import pool_residuals
from lasc_torch.backends.triton.search_centers import search_centers
from lasc_torch.ops.dense_sift import dense_sift as dense_sift_op
from tests.helpers import close

SMALL = Sizes(n_rows=70, dim=45, n_entries=5, subspace_dim=18)


@pytest.mark.slow
@pytest.mark.parametrize("op", BACKENDS["triton"].entries)
def test_every_op_agrees_with_torch_on_groups_longer_than_a_chunk(op, device):
    for case in usual_cases(op, Sizes(n_entries=6, subspace_dim=5, k=2)):
        outcome = compare("triton", case, device)
        assert outcome.agrees, (case, outcome)


@pytest.mark.slow
@pytest.mark.parametrize(
    "lengths", [[256, 256], [257, 0, 255, 513], [0, 1, 511, 512, 3], [5, 256 * 18 + 1], [0, 0]]
)
def test_each_item_is_summed_once_wherever_its_group_starts(lengths, device):
    groups = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    groups = groups[torch.randperm(len(groups))].to(device)
    # Small whole numbers add exactly, in any order.
    values = torch.randint(1, 100, (len(groups), 3), device=device).float()
    centers = values.new_zeros(len(lengths), 3)
    sums, mass = pool_residuals(
        values, groups[:, None], centers, torch.ones_like(values[:, :1]), groups * 0, 1
    )
    assert torch.equal(sums[0], centers.index_add(0, groups, values))
    assert mass.flatten().tolist() == lengths


def test_a_long_group_is_shared_among_programs(device):
    """What each program summed stays in its row of the table."""
    values = torch.ones(1000, 1, device=device)
    zeros = values[:, 0].long() * 0
    _, mass = pool_residuals(values, zeros[:, None], values[:1], values, zeros, 1)
    by_program = mass.as_strided((Chunks(zeros, 1).n_programs,), (1,))
    assert by_program.tolist() == [1000, 0, 256, 256, 232]


def test_the_bits_of_a_bag_do_not_depend_on_the_bags_before_it(device):
    values = torch.randn(700, 20, device=device)
    weights = torch.rand(700, 1, device=device)
    indices = torch.zeros(700, 1, dtype=torch.int64, device=device)
    subspace = torch.randn(1, 20, device=device), torch.randn(1, 20, 4, device=device)
    segments = (torch.arange(700, device=device) >= 101).long()
    together = pool_moments(values, indices, *subspace, weights, segments, 2, "float32")
    alone = pool_moments(
        values[101:], indices[101:], *subspace, weights[101:], segments[101:] - 1, 1, "float32"
    )
    assert all(torch.equal(both[1], one[0]) for both, one in zip(together, alone, strict=True))


def test_ties_give_distinct_winners(device):
    values = torch.zeros(3, 4, device=device)
    centers = torch.ones(70, 4, device=device)
    _, indices, _ = search_centers(values, centers, centers[0, 0], 5, False, "float32")
    assert all(len(set(row)) == 5 for row in indices.tolist())


@pytest.mark.slow
@pytest.mark.parametrize("op", ["search_centers", "project", "energies", "pool_moments", "pool_posteriors"])
def test_each_precision_rounds_as_much_as_it_says_and_no_less(op, device):
    if device.type == "cuda" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card computes every precision in float32")

    def first_result(backend, precision):
        arguments = usual_cases(op, SMALL, precision)[0].arguments(device)
        results = BACKENDS[backend].entries[op].function(*arguments)
        return results[0] if isinstance(results, tuple) else results

    exact = first_result("torch", "float32")
    bounds = {"float32": (0, 3e-6), "tf32": (1e-5, 2e-3), "bfloat16": (1e-4, 2e-2)}
    errors = {name: (first_result("triton", name) - exact).norm() / exact.norm() for name in bounds}
    assert all(least <= errors[name] < most for name, (least, most) in bounds.items()), errors
    assert errors["bfloat16"] > 2 * errors["tf32"]


def _mixed_images(device):
    shapes = [(1, 33, 41), (3, 9, 50), (3, 30, 22), (1, 1, 1)]
    images = [torch.randint(256, shape, dtype=torch.uint8, device=device) for shape in shapes]
    images[0][:, :25] = 128
    return images


@pytest.mark.slow
@pytest.mark.parametrize(("bin_sizes", "stride"), [((4, 6), 4), ((3,), 5), ((1, 11), 7)])
def test_dense_sift_of_mixed_sizes(bin_sizes, stride, device):
    images = _mixed_images(device)
    for root, tolerance, pixels in ((False, 1e-5, images), (True, 1e-3, [image / 255 for image in images])):
        values, xy = dense_sift_op(pixels, bin_sizes, stride, root=root, backend="triton")
        on_cpu = [image.cpu() for image in pixels]
        expected_values, expected_xy = dense_sift_op(on_cpu, bin_sizes, stride, root=root, backend="torch")
        close(values, expected_values, tolerance)
        assert torch.equal(xy.cpu(), expected_xy)


@pytest.mark.slow
def test_dense_sift_in_several_runs_gives_the_chosen_rows(device, monkeypatch):
    images = _mixed_images(device)
    values, xy = dense_sift_op(images, [4, 2, 6], 4, root=True, backend="triton")
    monkeypatch.setattr(dense_sift, "_MOST_PLACES_IN_A_BUFFER", 400)
    chosen = torch.tensor([0, 40, 47, 48, len(values) - 1], device=device)
    some_values, some_xy = dense_sift_op(images, [4, 2, 6], 4, root=True, chosen=chosen, backend="triton")
    assert torch.equal(some_values, values[chosen])
    assert torch.equal(some_xy, xy[chosen])


def test_mixed_sizes_take_as_many_launches_as_equal_ones():
    def count_launches(sides):
        launches = []
        with diverted(90, launches.append):
            lt.DenseSIFT(backend="triton")([torch.zeros(3, 60, side, dtype=torch.uint8) for side in sides])
        return len(launches)

    if torch.cuda.is_available():
        pytest.skip("only the interpreter takes CPU tensors")
    assert count_launches([50] * 9) == count_launches(range(50, 59)) == 7


@pytest.mark.slow
def test_offsets_past_two_to_the_31(device, monkeypatch):
    """Untouched pages cost no memory, so 8.6 GB of descriptors fit wherever the test runs."""
    n_rows = 2**18 + 2
    dim = 2**13
    try:
        values = torch.empty(n_rows, dim, device=device)
    except RuntimeError:
        pytest.skip("8.6 GB cannot be reserved")
    values[-1] = torch.randn(dim)
    zeros = torch.zeros(n_rows, 1, dtype=torch.int64, device=device)
    ones = torch.ones(n_rows, 1, device=device)
    pairs = (values, zeros, torch.zeros(1, dim, device=device), torch.randn(1, dim, 1, device=device) / 90)
    z = values[-1] @ pairs[3][0]

    def only_the_last_row(chunks, keys, n_groups, length=256, build=Chunks.__init__):
        build(chunks, keys, n_groups, length)
        order, bounds = (torch.tensor(each, device=device) for each in ([n_rows - 1], [0, 1]))
        chunks.arguments = (keys, order, bounds, 1)
        chunks.n_windows = 0
        chunks.n_programs = 1

    monkeypatch.setattr(Chunks, "__init__", only_the_last_row)
    close(pool_moments(*pairs, ones, zeros[:, 0], 1, "float32")[0][0, 0], z)
    close(pool_residuals(*pairs[:3], ones, zeros[:, 0], 1)[0][0, 0], values[-1])
    grads = [ones[:1, None]] * 3
    *_, grad_bases, _ = pool_moments_backward(grads, *pairs, ones, zeros[:, 0], False, True, "float32")
    close(grad_bases[0, :, 0], values[-1] * (1 + 2 * z))
