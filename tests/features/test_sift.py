import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_sample_image

import lasc_torch as lt
from lasc_torch.backends.torch import dense_sift as sift
from tests.helpers import KORNIA, close


def _gray(image):
    return lt.load_image(image, 300).float().mean(0)


def _against_vlfeat(vl, gray, bin_sizes=(4, 6, 8, 10, 12), stride=4, backend="auto"):
    expected, centers = map(torch.tensor, vl.dense_sift(gray.numpy(), bin_sizes, stride))
    bags = lt.DenseSIFT(bin_sizes, stride, transform="plain", backend=backend)(gray[None, None])
    close(bags.xy * torch.tensor(gray.shape[::-1]) - 0.5, centers)
    assert (bags.values.any(1) != expected.any(1)).float().mean() < 2e-3
    return (bags.values * expected).sum(1)[expected.any(1)].mean()


@pytest.mark.parametrize("name", ["china.jpg", "flower.jpg"])
def test_it_is_vlfeat_s_descriptor(vl, name):
    gray = _gray(load_sample_image(name))
    assert _against_vlfeat(vl, gray) > 0.9999
    assert _against_vlfeat(vl, gray, (3, 5), 7) > 0.9999
    pytest.importorskip("kornia")
    assert _against_vlfeat(vl, gray, backend="kornia") > 0.9999


def test_on_real_photos(vl, data):
    photos = sorted((data / "voc2007").rglob("*.jpg"))
    assert (
        min(_against_vlfeat(vl, lt.load_image(photo).float().mean(0) / 255) for photo in photos[:4]) > 0.9999
    )


def test_the_votes_are_kornia_s_histograms():
    images = torch.rand(2, 1, 20, 30)
    expected = (
        pytest.importorskip("kornia.feature")
        .DenseSIFTDescriptor()
        .get_gradient_histograms(images)
        .permute(0, 2, 3, 1)
    )
    close(sift.vote(images[:, 0])[:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1])


@pytest.mark.parametrize("bin_size", [4, 5])
def test_kornia_s_stock_descriptor(bin_size):
    images, ours = torch.rand(2, 1, 36, 41), lt.DenseSIFT((bin_size,), descriptor="kornia")
    expected = pytest.importorskip("kornia.feature").DenseSIFTDescriptor(
        spatial_bin_size=bin_size, stride=4, padding=0
    )(images)
    close(ours(images).values, expected.permute(0, 2, 3, 1).flatten(0, 2))
    assert not list(ours.parameters())


@pytest.mark.parametrize("descriptor", ["vlfeat", KORNIA])
def test_bags_remember_each_scale_s_grid(descriptor):
    bags = lt.DenseSIFT((4, 8), descriptor=descriptor)([torch.rand(1, 21, 45), torch.rand(3, 41, 29)])
    maps = bags.as_maps(bags.xy)
    assert [[tuple(xy.shape[:2]) for xy in scales] for scales in maps] == [[(3, 9), (0, 6)], [(8, 5), (5, 2)]]
    close(maps[1][1][:, :, 0].diff(dim=1), torch.full((5, 1), 4 / 29))


def test_a_sample_is_some_of_each_image_s_own_descriptors():
    images = [torch.rand(1, 40, 50), torch.rand(1, 17, 17), torch.rand(1, 5, 5), torch.rand(3, 30, 30)]
    sift = lt.DenseSIFT((4, 6))
    found = sift.sample(images, 10, torch.Generator().manual_seed(0))
    assert len(found) == 10 + 4 + 0 + 10
    assert torch.equal(found, lt.Features.sample(sift, images, 10, torch.Generator().manual_seed(0)))


def test_the_longest_stride_gives_one_descriptor_a_scale():
    assert lt.DenseSIFT((4, 6), 2**31 - 1)(torch.rand(1, 1, 30, 30)).lengths == [2]
    with pytest.raises(ValueError, match="stride"):
        lt.DenseSIFT(stride=10**20)


def test_transforms():
    images = torch.rand(1, 1, 40, 40)
    shares = F.normalize(lt.DenseSIFT(transform="plain")(images).values, p=1)
    close(lt.DenseSIFT()(images).values, shares.sqrt())
    logs = (shares + 1e-3).log()
    close(lt.DenseSIFT(transform="dirichlet")(images).values, F.normalize(logs - logs.mean(1, keepdim=True)))


@pytest.mark.parametrize("descriptor", ["vlfeat", KORNIA])
def test_mixed_sizes_blank_and_tiny_images(descriptor, device):
    shapes = [(3, 40, 50), (1, 5, 90), (3, 40, 50), (1, 33, 30)]
    images = [torch.randint(256, shape, dtype=torch.uint8).to(device) for shape in shapes]
    images[3][:] = 77
    features = lt.DenseSIFT(descriptor=descriptor)
    bags = features(images)
    for i, image in enumerate(images):
        close(bags[i], features(image[None] / 255)[0], 1e-3)
    assert bags.lengths[1] == 0 < bags.lengths[3]
    assert bags[3].abs().max() < 1e-4


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.full((1, 1, 20, 20), torch.nan), "NaN"),
        (torch.zeros(1, 20, 20, 3), "must have shape"),
        (torch.zeros(1, 1, 20, 20, dtype=torch.int32), "uint8, or floats"),
    ],
)
def test_bad_images(images, message):
    with pytest.raises(ValueError, match=message):
        lt.DenseSIFT()(images)
