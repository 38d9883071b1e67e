"""What the host asks of a card with 16 GB free, counted on the emulated card of the tests. It needs no GPU.

A launch is one Triton kernel or one torch operator that gives the card work. A few of torch's
operators, such as a sort, are several kernels inside.
"""

from collections.abc import Iterator, Sequence

import torch

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, in_new_process
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.data.images.loading import image_batches
from lasc_torch.tasks.classify.stages import default_encoder
from testbed.emulated.card import Card, Counts
from testbed.pooling import pool_images

_CUDA = torch.device("cuda")


def _row(counts: Counts) -> Row:
    return {
        "launches": counts.kernels.total() + counts.operators.total(),
        "Triton's": counts.kernels.total(),
        "torch's": counts.operators.total(),
        "waits": counts.waits.total(),
        "copies": counts.copies,
        "bytes up": counts.bytes_up,
        "bytes down": counts.bytes_down,
    }


def count_photos(card: Card, sizes: Sequence[tuple[int, int]]) -> Row:
    """From decoded colour photos on the host to the default codes on the card."""
    features = lt.DenseSIFT()
    encoder = default_encoder(features)
    zeros = {key: tensor.nan_to_num() for key, tensor in encoder.state_dict().items()}
    encoder.load_state_dict(zeros | {"fitted": torch.tensor(True)})
    encoder.to(_CUDA)
    photos = [torch.zeros(3, *size, dtype=torch.uint8) for size in sizes]
    with card.only_counting(), card.counting() as counts, torch.no_grad():
        for batch in image_batches(ImageSettings().load, photos, 640, _CUDA):
            encoder.normalize(pool_images(features, encoder, batch))
    return _row(counts)


def _count_layer(card: Card) -> Row:
    tokens = torch.randn(32, 256, 384)
    layer = lt.LASC(384, 64, 32, trainable=True).fit(tokens, kmeans="torch").to(_CUDA)
    tokens = tokens.to(_CUDA).requires_grad_()
    with card.counting() as counts:
        layer(tokens).sum().backward()
    return _row(counts)


def _count_fit(card: Card) -> Row:
    points = torch.randn(100_000, 128).to(_CUDA)
    encoder = lt.LASC(128, 256, 64).to(_CUDA)
    with card.counting() as counts:
        encoder.fit(points, kmeans="torch")
    return _row(counts)


def _count_all() -> list[Row]:
    torch.manual_seed(0)
    many_sizes = [(343 + place, 532 - place) for place in range(64)]
    with Card().installed() as card:
        return [
            {"what": "64 photos, one shape", **count_photos(card, [(375, 500)] * 64)},
            {"what": "64 photos, 64 shapes", **count_photos(card, many_sizes)},
            {"what": "the layer, forward and backward", **_count_layer(card)},
            {"what": "fit, 100,000 descriptors", **_count_fit(card)},
        ]


def run(setup: Setup) -> Iterator[Row]:
    rows, _ = in_new_process(_count_all)
    yield from rows
