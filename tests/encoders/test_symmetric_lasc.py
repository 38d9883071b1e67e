import pytest
import torch

import lasc_torch as lt
from lasc_torch.encoders.symmetric_lasc import sift_poses
from testbed.pooling import pool_images
from tests.helpers import PYRAMID, close, smooth_images

SIFT = lt.DenseSIFT((4,))
EXTRACTORS = {"plain": SIFT, "placed": lt.WithPosition(SIFT)}
IMAGES = smooth_images(24)


def all_poses(images):
    turned = [images.rot90(turns, (2, 3)) for turns in range(4)]
    return [posed for each in turned for posed in (each, each.flip(3))]


@pytest.fixture(scope="module", params=EXTRACTORS)
def stages(request):
    features = EXTRACTORS[request.param]
    return features, lt.SymmetricLASC(features.out_features, 24, 5).fit(features(IMAGES))


@pytest.mark.parametrize("name", EXTRACTORS)
def test_the_poses_are_the_descriptors_of_the_mirrored_and_turned_images(name):
    features = EXTRACTORS[name]
    descriptors = features(IMAGES[:1]).values
    moved = sift_poses(descriptors).of(descriptors).unflatten(0, (8, -1))
    real = [features(posed).values for posed in all_poses(IMAGES[:1])]
    misfits = torch.tensor([[torch.cdist(ours, theirs).amin(1).max() for theirs in real] for ours in moved])
    assert ((misfits < 5e-3).sum(0) == 1).all()
    assert ((misfits < 5e-3).sum(1) == 1).all()


def test_each_invariance_ignores_what_it_says_and_no_more(stages):
    features, encoder = stages
    for invariance, n_equal, size in (("none", 1, 240), ("mirror", 2, 120), ("turns", 8, 30)):
        variant = encoder.with_settings(invariance=invariance)
        codes = torch.cat([variant(features(posed)) for posed in all_poses(IMAGES[:1])])
        distances = (codes - codes[0]).norm(dim=1)
        assert codes.shape[1] == variant.out_features == size
        assert (distances[:n_equal] < 5e-3).all()
        assert (distances[n_equal:] > 0.2).all()


def test_the_mirror_code_is_plain_lasc_of_an_image_together_with_its_mirrored_copy(stages):
    features, encoder = stages
    plain = lt.LASC(features.out_features, 24, 5, k=2)
    plain.load_state_dict({key: each for key, each in encoder.state_dict().items() if key != "_extra_state"})
    both = torch.cat([features(IMAGES[:1]).values, features(IMAGES[:1].flip(3)).values])
    unmirrored_poses = plain.pool([both]).unflatten(2, (4, 2, 3))[:, :, :, 0].flatten(2, 3)
    close(encoder(features(IMAGES[:1])), plain.normalize(unmirrored_poses), 2e-3)


def test_the_dictionary_is_as_close_to_all_poses_as_k_means_gets(stages):
    features, encoder = stages
    points = torch.cat([features(posed).values for posed in all_poses(IMAGES)])
    inertia = torch.cdist(points, encoder.dictionary.centers).amin(1).square().sum()
    assert inertia < 1.05 * lt.kmeans(points, 24).inertia
    bases = encoder.dictionary.bases
    close(bases.mT @ bases, torch.eye(5).expand(24, 5, 5))


def test_the_short_cut_from_pixels_gives_the_same_sums(stages):
    features, encoder = stages
    images = [*IMAGES[:2], torch.nn.functional.pad(IMAGES[2], (0, 30))]
    close(pool_images(features, encoder, images), encoder.pool(features(images)), 2e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"in_features": 96}, "SIFT's"),
        ({"n_subspaces": 12}, "multiple of 8"),
        ({"pyramid": PYRAMID}, "WithPosition"),
        ({"trainable": True}, "use lt.LASC"),
        ({"refine": 1}, "use lt.LASC"),
        ({"invariance": "flips"}, "invariance"),
    ],
)
def test_what_would_break_the_symmetry_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        lt.SymmetricLASC(**{"in_features": 128} | settings)
