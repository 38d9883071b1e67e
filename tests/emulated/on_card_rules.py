"""The emulated card catches what it claims to, and the library keeps it busy."""

import io

import pytest
import torch
from PIL import Image

import lasc_torch as lt
from benchmarks.gpu.launches import count_answers, count_fit
from benchmarks.harness.photos import TASKS, write_photos
from lasc_torch._support.stopwatch import Stopwatch
from lasc_torch.backends.registry import BACKENDS
from lasc_torch.backends.triton.launch import diverted
from lasc_torch.backends.triton.pool_residuals import pool_residuals
from lasc_torch.data.images import on_card
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.features.color import DenseColor
from lasc_torch.learning.shards import Shards
from lasc_torch.pipeline.bag_source import BagSource
from lasc_torch.pipeline.codes import stored_codes
from lasc_torch.pipeline.pictures import Pictures
from testbed.emulated.rules import CpuGeneratorError, MixedDeviceError, UnexpectedWaitError
from tests.helpers import ENCODERS, PYRAMID, blobs, close, fitted, random_bags
from tests.ops.reference import with_repeated_chroma
from tests.tasks.tiles import stained, tiles

pytestmark = pytest.mark.usefixtures("card")
MIXED = {
    "arithmetic": lambda x: x + torch.ones(3),
    "cat": lambda x: torch.cat([x, torch.ones(3)]),
    "index_select": lambda x: x.index_select(0, torch.tensor([0])),
    "indices on the card": lambda x: torch.ones(3)[x.long()],
    "a scalar on the host": lambda x: torch.zeros(()).add_(x.sum()),
}
WAITING = {
    "item": lambda x: x.sum().item(),
    "bool": lambda x: bool(x.any()),
    "tolist": lambda x: x.tolist(),
    "cpu": lambda x: x.cpu(),
    "nonzero": lambda x: x.nonzero(),
    "mask": lambda x: x[x > 0],
    "unique": lambda x: x.unique(),
    "bincount": lambda x: x.long().bincount(),
    "repeat_interleave": lambda x: x.repeat_interleave(x.long()),
    "a blocking upload": lambda x: torch.tensor([1.0], device=x.device),
    "indices on the host": lambda x: x[torch.tensor([0, 1])],
    "synchronize": lambda x: torch.cuda.synchronize(),
}


@pytest.mark.parametrize("name", MIXED)
def test_a_mixed_device_is_caught(name):
    with pytest.raises(MixedDeviceError):
        MIXED[name](torch.ones(3, device="cuda"))


def test_a_cpu_tensor_in_a_kernel_is_caught(card):
    ones = torch.ones(3, 1, device="cuda")
    zeros = ones.long() * 0
    with diverted(card.chip, card.note_launch), pytest.raises(MixedDeviceError, match="residuals_kernel"):
        pool_residuals(ones, zeros, torch.ones(1, 1), ones, zeros[:, 0], 1)


def test_a_cpu_generator_is_caught():
    with pytest.raises(CpuGeneratorError):
        torch.randn(3, device="cuda", generator=torch.Generator())
    with pytest.raises(CpuGeneratorError):
        torch.ones(3, device="cuda").multinomial(1, generator=torch.Generator())


@pytest.mark.parametrize("name", WAITING)
def test_an_unexpected_wait_is_caught(name, card):
    x = torch.ones(3, device="cuda")
    with card.never_waiting(), pytest.raises(UnexpectedWaitError):
        WAITING[name](x)


def test_what_cuda_allows_passes_and_is_counted(card):
    with card.never_waiting(), card.counting() as counts:
        x = torch.ones(5).to("cuda", non_blocking=True)
        y = (x[1:] * torch.tensor(2.0)).sum()
    assert (y.item(), y.device) == (8, torch.device("cuda:0"))
    assert (counts.operators, counts.copies, counts.bytes_up) == ({"mul": 1, "sum": 1}, 1, 20)


def test_a_graph_repeats_the_cards_work_and_not_the_hosts(card):
    x = torch.ones(2, device="cuda")
    factors = iter([2, 3])
    with card.capturing() as graph:
        y = x * next(factors)
    x.fill_(5)
    graph.replay()
    assert y.tolist() == [10, 10]
    with card.capturing(), pytest.raises(UnexpectedWaitError):
        torch.ones(2).to("cuda", non_blocking=True)


@pytest.mark.parametrize("name", ["lasc", "likelihood", "residual", "vlad", "netvlad", "fisher"])
def test_the_layers_forward_and_backward_can_be_captured(name, card):
    layer = fitted(name, trainable=True, pyramid=PYRAMID)
    maps, other_maps = (blobs(72, 8, seed).view(2, 6, 6, 8).permute(0, 3, 1, 2) for seed in (1, 2))

    def step(x):
        codes = layer(x)
        loss = (codes * torch.arange(codes.shape[1], device=x.device).cos()).sum()
        return codes, *torch.autograd.grad(loss, [x, *layer.parameters()])

    expected = step(other_maps.clone().requires_grad_())
    layer.cuda()
    x = maps.cuda().requires_grad_()
    step(x)
    with card.capturing() as graph:
        found = step(x)
    x.detach().copy_(other_maps)
    graph.replay()
    for ours, theirs in zip(found, expected, strict=True):
        close(ours, theirs, 1e-3)


@pytest.mark.parametrize("name", [name for name in ENCODERS if name not in ("netvlad", "sparse_coding")])
def test_ragged_bags_are_encoded_with_no_wait(name, card):
    encoder = fitted(name, pyramid=PYRAMID).cuda()
    bags = random_bags([30, 0, 7], 8).to("cuda")
    with card.never_waiting(), card.counting() as counts:
        encoder(bags)
    assert counts.kernels


@pytest.mark.parametrize("name", TASKS)
def test_64_files_of_many_shapes_take_few_launches_and_two_waits(name, card, tmp_path):
    for counts in count_answers(card, name, write_photos(tmp_path, 64, (50, 70))).values():
        assert 0 < counts["launches"] <= 150
        assert counts["waits"] == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_dictionary_is_fitted_in_few_launches(card):
    assert count_fit(card, 30_000)["launches"] <= 1000


def test_dense_color_of_many_shapes_takes_two_kernels_and_no_wait(card):
    images = [torch.rand(3, 30, 24 + place) for place in range(9)]
    on_the_card = [image.cuda() for image in images]
    with card.never_waiting(), card.counting() as counts:
        bags = DenseColor()(on_the_card)
        sample = DenseColor().sample(on_the_card, 1, torch.Generator().manual_seed(0))
    assert counts.kernels == {"color_cells_kernel": 2, "color_blocks_kernel": 2}
    close(bags.values, DenseColor()(images).values)
    close(sample, DenseColor().sample(images, 1, torch.Generator().manual_seed(0)))
    close(DenseColor(backend="torch")(on_the_card).values, bags.values)


def test_timing_stages_adds_no_wait(card):
    watch = Stopwatch(torch.device("cuda"))
    with card.never_waiting():
        for stage in ("features", "svm", "features"):
            with watch(stage):
                lt.DenseSIFT((4,))(torch.zeros(1, 1, 16, 16, device="cuda"))
    assert list(watch.seconds) == ["features", "svm"]
    assert all(seconds > 0 for seconds in watch.seconds.values())


def test_pieces_halve_until_the_card_has_room(monkeypatch):
    encoder = fitted("lasc")
    bags = random_bags([300, 500], 8)
    expected = encoder(bags)
    entry = BACKENDS["triton"].entries["pool_moments"]
    tried = []

    def with_little_memory(values, *others, function=entry.function):
        tried.append(len(values))
        if len(values) > 250:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return function(values, *others)

    monkeypatch.setattr(entry, "function", with_little_memory)
    close(encoder.cuda()(bags.to("cuda")), expected)
    assert tried[0] == 800


def test_the_svm_keeps_its_weights_on_the_card_and_its_gram_matrix_in_float32(card):
    codes = (blobs(30, 400) / 20).cuda()
    svm = lt.LinearSVM(C=1).fit(codes, torch.arange(30, device="cuda") % 3)
    svm.decision_function(codes)
    with card.counting() as counts:
        svm.decision_function(codes)
        Shards([codes], codes.device).gram()
    assert counts.bytes_up == 0
    assert counts.float64_products == 0


def test_codes_that_do_not_fit_on_the_card_go_to_the_hosts_memory(card, monkeypatch):
    encoder = fitted("lasc")
    bags = [blobs(20, 8, seed) for seed in range(6)]
    expected = encoder(bags)
    monkeypatch.setattr(card, "free_bytes", expected.nbytes)
    with card.counting() as counts, stored_codes(encoder, BagSource(bags, torch.device("cuda"))) as shards:
        assert counts.bytes_down >= expected.nbytes
        codes = torch.cat(list(shards))
    assert codes.is_cuda
    close(codes, expected)


def test_a_network_in_bfloat16_and_a_detector_s_shared_clusters():
    layers = torch.nn.Conv2d(3, 16, 4, 4), torch.nn.BatchNorm2d(16)
    features = lt.Backbone(torch.nn.Sequential(*layers), sizes=(48,))
    images = [*tiles(4, 1), *stained(tiles(2, 2))[0]]
    exact = lt.AnomalyDetector(features, precision="float32", device="cpu").fit(list(tiles(20)))
    on_card = lt.AnomalyDetector(features, precision="int8", device="cuda").fit(list(tiles(20)))
    assert on_card.features_.precision == "bfloat16"
    close(on_card.score_samples(images) / exact.score_samples(images), torch.ones(6), 0.05)


@pytest.mark.parametrize("repeats_chroma", [True, False])
def test_a_card_s_decoder_is_used_if_it_then_gives_pillow_s_pixels(repeats_chroma, tmp_path, monkeypatch):
    counts = []

    def decode_jpeg(contents, device):
        counts.append(len(contents))
        files = [each.numpy().tobytes() for each in contents]
        by_pillow = [lt.load_image(Image.open(io.BytesIO(each))) for each in files]
        return [
            each.to(device) for each in (map(with_repeated_chroma, files) if repeats_chroma else by_pillow)
        ]

    monkeypatch.setattr("torchvision.io.decode_jpeg", decode_jpeg)
    monkeypatch.setattr(on_card, "FEWEST_FILES", 2)
    on_card._has_a_decoder.cache_clear()
    files = write_photos(tmp_path, 70, (150, 200))
    Image.open(files[3]).save(files[3], progressive=True)
    pictures = Pictures(files, ImageSettings())
    found = [image.cpu() for batch in pictures.batches(range(70), torch.device("cuda")) for image in batch]
    on_card._has_a_decoder.cache_clear()
    assert sorted(counts) == ([1, 6, 63] if repeats_chroma else [1])
    for image, file in zip(found, files, strict=True):
        differences = (image.float() - lt.load_image(file)).abs()
        assert (differences > 0).float().mean() <= 0.02 * repeats_chroma
        assert differences.mean() <= 0.05
