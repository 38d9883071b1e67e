import importlib.util
import math
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_sample_image

import lasc_torch as lt
from lasc_torch.backends.cpu import native
from lasc_torch.features.color import DenseColor
from lasc_torch.ops.dense_color import dense_color
from lasc_torch.tasks.export import onnx_files
from lasc_torch.tasks.export.modules import ImageModule
from tests.helpers import close
from tests.ops import problems, reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SHAPES = st.lists(
    st.tuples(st.sampled_from([1, 3]), st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=4
)


@pytest.fixture(params=["torch", "cpu", "triton"])
def describe(request, device):
    """`dense_color` on one backend, from and to the CPU."""
    backend = request.param
    if not {"torch": True, "cpu": native.instruction_sets(), "triton": importlib.util.find_spec("triton")}[
        backend
    ]:
        pytest.skip(f"the {backend} backend is not installed")

    def run(images, cell_size):
        given = [image.to("cpu" if backend == "cpu" else device) for image in images]
        return [result.cpu() for result in dense_color(given, cell_size, backend=backend)]

    return run


def test_a_descriptor_worked_out_by_hand(describe):
    """All is black but the cell in row 1 and column 2, half of which is red."""
    image = torch.zeros(3, 9, 8, dtype=torch.uint8)
    image[0, 2, 4:6] = 255
    values, xy = describe([image], 2)
    half_of_red = [0.5 / math.sqrt(2), 0.5 / math.sqrt(6), 0.25 / math.sqrt(3)]
    expected = torch.zeros(1, 96)
    expected[0, 36:42] = torch.tensor(half_of_red * 2)
    close(values, expected, 1e-7)
    close(xy, [[4 / 8, 4 / 9]], 1e-7)


def test_flat_cells_have_no_deviation_and_faint_ones_keep_theirs(describe):
    flat = torch.tensor([0.93, 0.71, 0.37])[:, None, None].expand(3, 28, 28)
    faint = flat + 1e-4 * torch.randn(3, 28, 28)
    values, _ = describe([flat, faint], 7)
    assert not values[0].view(16, 6)[:, 3:].any()
    close(values, reference.dense_color([flat, faint], 7)[0], 2e-7)


def test_grey_is_rgb_with_equal_channels(describe):
    grey = torch.rand(1, 14, 19)
    values, _ = describe([grey, grey.expand(3, -1, -1)], 3)
    assert torch.equal(*values.chunk(2))
    assert not values.view(-1, 3)[:, :2].any()


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_bad_pixel_spoils_only_the_descriptors_that_cover_it(describe, poison):
    images = [torch.rand(3, 9, 13), torch.rand(3, 8, 8)]
    expected, _ = describe(images, 2)
    images[0][1, 3, 2] = poison
    images[0][:, 8] = poison
    images[0][:, :, 12] = poison
    values, _ = describe(images, 2)
    assert values.isfinite().all(1).tolist() == [False, False, True, True]
    assert torch.equal(values[2:], expected[2:])


def test_positions_are_rounded_once(describe):
    """Many lie exactly on a pyramid's lines."""
    images = [torch.rand(1, 18, 42)]
    assert torch.equal(describe(images, 3)[1], reference.dense_color(images, 3)[1])


@pytest.mark.parametrize("backend", ["torch", "auto"])
@pytest.mark.parametrize("cell_size", [6, 100])
def test_a_photo_against_the_formula(backend, cell_size):
    photo = torch.tensor(load_sample_image("flower.jpg")).permute(2, 0, 1)[:, : 30 * cell_size]
    close(
        DenseColor(cell_size, backend=backend)([photo]).values,
        reference.dense_color([photo], cell_size)[0],
        1e-6,
    )


@given(SHAPES, st.integers(1, 7), st.sampled_from(["torch", "auto"]))
def test_bags_of_mixed_sizes_and_dtypes(shapes, cell_size, backend):
    images = problems.images(shapes, torch.uint8)
    images[0] = images[0].double() / 255
    features = DenseColor(cell_size, backend=backend)
    bags = features(images)
    expected = [reference.dense_color([image], cell_size) for image in images]
    assert bags.lengths == [features.count(*shape[1:]) for shape in shapes] == [len(xy) for _, xy in expected]
    close(bags.values, torch.cat([values for values, _ in expected]), 1e-6)
    close(bags.xy, torch.cat([xy for _, xy in expected]), 1e-7)


@given(SHAPES, st.integers(1, 12))
def test_a_sample_is_some_of_each_image_s_own_descriptors(shapes, quota):
    images = problems.images(shapes)
    features = DenseColor(3)
    found = features.sample(images, quota, torch.Generator().manual_seed(0))
    assert torch.equal(found, lt.Features.sample(features, images, quota, torch.Generator().manual_seed(0)))


def test_describe_and_the_maps_agree_with_the_bags():
    images = torch.rand(2, 3, 31, 50, requires_grad=True)
    bags = DenseColor()(images)
    values, xy = DenseColor().describe(images)
    assert torch.equal(values.flatten(0, 1), bags.values)
    assert torch.equal(xy.repeat(2, 1), bags.xy)
    assert [tuple(maps[0].shape) for maps in bags.as_maps(bags.xy)] == [(2, 5, 2)] * 2
    assert not bags.values.requires_grad
    assert DenseColor()([]).values.shape == (0, 96)


def test_settings_survive_a_pickle():
    features = pickle.loads(pickle.dumps(DenseColor(4, backend="torch")))
    assert repr(features) == "DenseColor(cell_size=4, backend='torch')"


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.full((1, 3, 30, 30), torch.nan), "NaN"),
        (torch.zeros(1, 30, 30, 3), "must have shape"),
        (torch.zeros(1, 3, 30, 30, dtype=torch.int32), "uint8, or floats"),
    ],
)
def test_bad_images(images, message):
    with pytest.raises(ValueError, match=message):
        DenseColor()(images)


def test_bad_settings():
    for cell_size in (0, 2.5, 129):
        with pytest.raises(ValueError, match=r"cell_size.*128"):
            DenseColor(cell_size)
    with pytest.raises(ValueError, match="cell_size"):
        dense_color(torch.rand(1, 3, 30, 30), -1)
    with pytest.raises(ValueError, match="backend"):
        DenseColor(backend="kornia")


class _Descriptors(ImageModule):
    output_names = ("values",)

    def forward(self, images):
        values, xy = self.describe(images)
        return torch.cat([values, xy.expand(values.shape[0], -1, -1)], 2)


@pytest.mark.slow
def test_torch_export_and_onnx_take_any_batch(tmp_path):
    pixels = torch.stack(problems.images([(3, 27, 33)] * 3, torch.uint8))
    expected = torch.cat(reference.dense_color(pixels, 5), 1).unflatten(0, (3, -1))
    module = _Descriptors(DenseColor(5), max_size=None)
    example = (pixels[:2].clone(),)
    program = torch.export.export(module, example, dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert "lasc_torch" not in {str(node.target).split(".")[0] for node in program.graph.nodes}
    torch.onnx.export(program, input_names=["images"], output_names=["values"], verbose=False).save(
        tmp_path / "color.onnx"
    )
    for count in (1, 3):
        close(program.module()(pixels[:count]), expected[:count], 1e-6)
        close(onnx_files.run_onnx(tmp_path / "color.onnx", pixels[:count])["values"], expected[:count], 1e-6)
