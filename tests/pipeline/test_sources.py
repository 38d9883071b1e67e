import numpy as np
import pytest
import torch

import lasc_torch as lt
from lasc_torch.features.base import Features
from lasc_torch.pipeline import codes
from lasc_torch.pipeline.bag_source import BagSource
from lasc_torch.pipeline.sampling import fit_dictionaries
from tests.helpers import close, fitted, image_source, random_bags


class CountedPatches(Features):
    """Like a network, it brings images to one size and cannot skip a descriptor."""

    out_features = 16
    n_described = 0

    def prepare(self, images):
        return torch.nn.functional.interpolate(images, 16)

    def describe(self, images):
        self.n_described += len(images)
        patches = torch.nn.functional.unfold(images, 4, stride=4).mT
        return patches, patches.new_full((16, 2), 0.5)


@pytest.mark.parametrize(("n_kept", "n_described"), [(100, 100), (65, 135), (0, 201)])
def test_no_image_is_described_twice_if_memory_could_keep_it(n_kept, n_described, device, monkeypatch):
    monkeypatch.setattr("lasc_torch.pipeline.image_source.free_memory", lambda _: 4 * n_kept * 16 * 16 * 4)
    images = [torch.rand(1, 16 + i % 3, 16) for i in range(100)]
    features, encoder = CountedPatches(), lt.VLAD(16, 2)
    source = image_source(images, features, device)
    fit_dictionaries(encoder, source, seed=0)
    found = torch.cat(list(codes.encode(encoder, source)))
    assert features.n_described == n_described
    close(found, encoder(features([image.to(device) for image in images])))


def test_arrays_tensors_bags_and_files_give_the_same_codes(tmp_path, device):
    bags = random_bags([30, 0, 20, 40], 8)
    np.save(tmp_path / "bag.npy", bags[3].numpy())
    items = [bags[0].double().numpy(), bags[1], bags[2:3], tmp_path / "bag.npy"]
    source = BagSource(items, device)
    encoder = fitted("lasc")
    expected = encoder(bags)
    assert source.lengths() == [30, 0, 20, 40]
    close(torch.cat(list(codes.encode(encoder, source))), expected)
    close(torch.cat(list(codes.encode(encoder, source.select([3, 0])))), expected[[3, 0]])


def test_a_transform_leaves_the_given_bags_as_they_are(device):
    given = lt.Bags(torch.ones(3, 2), [0, 3])
    bags = next(BagSource([given], device).transformed(torch.neg).batches()).bags()
    assert (bags.values.sum(), given.values.sum()) == (-6, 6)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (None, "bag 1 must be an .N, D. array"),
        (np.zeros((2, 3)), "bag 1 has 3 features .* 2"),
        (np.full((2, 2), np.nan), "bag 1 holds NaN"),
    ],
)
def test_a_bad_bag_is_named(bad, message, device):
    with pytest.raises(ValueError, match=message):
        list(BagSource([np.zeros((2, 2)), bad], device).batches())


@pytest.mark.parametrize(
    ("free_on_gpu", "free_on_host", "storage"), [(800, 0, "device"), (799, 800, "host"), (799, 799, "disk")]
)
def test_codes_go_to_host_memory_before_the_disk(free_on_gpu, free_on_host, storage, monkeypatch):
    monkeypatch.setattr(codes, "free_memory", lambda on: free_on_gpu if on.type == "cuda" else free_on_host)
    assert codes.storage_for(10, 10, torch.device("cuda")) == storage


def test_codes_in_host_memory_are_the_same_matrix(device, monkeypatch):
    monkeypatch.setattr(codes, "storage_for", lambda *_: "host")
    monkeypatch.setattr(codes, "shard_rows", lambda _: 2)
    bags = random_bags([9] * 5, 8)
    encoder = fitted("vlad")
    expected = encoder(bags)
    with codes.stored_codes(encoder, BagSource(bags, device)) as stored:
        assert [(len(block), block.is_cpu) for block in stored.blocks] == [(2, True), (2, True), (1, True)]
        close(stored.gram(), expected @ expected.T)
