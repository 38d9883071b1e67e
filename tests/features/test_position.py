import pytest
import torch

import lasc_torch as lt
from tests.helpers import KORNIA, TinyTransformer, close, smooth_images

EXTRACTORS = {
    "sift": lambda: lt.DenseSIFT((4, 6)),
    "kornia": lambda: lt.DenseSIFT((4,), backend="kornia"),
    "color": lambda: lt.DenseColor(4),
    "network": lambda: lt.Backbone(TinyTransformer(), "late", (32,)),
}


@pytest.mark.parametrize("name", [KORNIA if name == "kornia" else name for name in EXTRACTORS])
def test_every_way_to_descriptors_appends_the_position(name):
    plain = EXTRACTORS[name]()
    placed = lt.WithPosition(plain, 3.0)
    images = [smooth_images(1, 40)[0], smooth_images(1, 33)[0, :1]]
    bags = plain(images)
    expected = torch.cat([bags.values, 3 * bags.xy - 1.5], 1)
    close(placed(images).values, expected)
    assert placed(images).grids == bags.grids
    close(placed.describe(placed.prepare(images[0][None]))[0][0], expected[: bags.lengths[0]])
    sample = placed.sample(images, 5, torch.Generator().manual_seed(0))
    assert sample.shape == (10, placed.out_features)
    assert (sample[:, None] - expected).norm(dim=2).amin(1).max() < 1e-4


def test_a_network_s_weights_are_saved_once(tmp_path):
    placed = lt.WithPosition(EXTRACTORS["network"](), 2.0)
    lt.save(placed, tmp_path / "placed")
    lt.save(placed.features, tmp_path / "plain")
    assert (tmp_path / "placed").stat().st_size < (tmp_path / "plain").stat().st_size + 1000
    again = lt.load(tmp_path / "placed", backbone=TinyTransformer())
    close(again(smooth_images(2)).values, placed(smooth_images(2)).values)


def test_position_tells_apart_images_that_hold_the_same_things_elsewhere():
    tiles = torch.rand(16, 1, 1, 20).expand(-1, -1, 20, -1)
    images = [
        torch.nn.functional.pad(tile, (16, 16, 16, 52) if n % 2 else (16, 16, 52, 16))
        for n, tile in enumerate(tiles)
    ]
    labels = [n % 2 for n in range(16)]
    model = lt.ImageClassifier(lt.WithPosition(lt.DenseSIFT((4,))), lt.LASC(130, 4, 8))
    assert model.fit(images[:8], labels[:8]).score(images[8:], labels[8:]) == 1


def test_bad_arguments():
    with pytest.raises(TypeError, match="Features"):
        lt.WithPosition(0.5)
    with pytest.raises(ValueError, match="weight"):
        lt.WithPosition(lt.DenseSIFT(), 0)
