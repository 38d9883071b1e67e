"""Decoding JPEGs with a card's own hardware, through torchvision. All other files are left to Pillow."""

import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from lasc_torch._support.resources import with_its_number
from lasc_torch.backends.packing import PackedImages, packed, shapes_of, unpacked
from lasc_torch.backends.uploads import batch_pixels, side_stream, uploader
from lasc_torch.data.images.image import ImageLike, is_path
from lasc_torch.data.images.loading import MOST_IN_A_BATCH, map_in_threads
from lasc_torch.ops.smooth_chroma import smooth_chroma

# Starting the decoder takes as long as Pillow needs for about so many.
FEWEST_FILES = 2000
# Three batches wait, and must be small enough for that.
_LARGEST_SIDE = 1024
# One reads while another waits for the decoder. More would only queue for the interpreter's lock.
_N_THREADS = 3
# Cards without the hardware decode on one core of the host, and only this one has been measured.
_CHIPS = ((9, 0),)
_LEAST_SIDE = 16
_MOST_MEAN_DIFFERENCE = 0.25
_END_OF_IMAGE = b"\xff\xd9"
_SPANS = {((1, 1, 1),): (1, 1)} | {
    ((1, across, down), (2, 1, 1), (3, 1, 1)): (down, across) for down, across in ((1, 1), (1, 2), (2, 2))
}
"""From each component's number and sampling to the rows and columns that share a chroma sample."""


class Jpeg(NamedTuple):
    content: Tensor
    span: tuple[int, int]
    size: tuple[int, int]


def suits_the_card(images: Sequence[ImageLike], max_size: int | None, device: torch.device) -> bool:
    """Whether these are enough small JPEGs, and the device has a decoder that gives Pillow's pixels."""
    if (
        device.type != "cuda"
        or os.environ.get("LASC_CARD_JPEG") == "0"
        or (max_size or math.inf) > _LARGEST_SIDE
    ):
        return False
    n_jpegs = sum(is_path(image) and os.fspath(image).lower().endswith((".jpg", ".jpeg")) for image in images)
    return n_jpegs >= max(FEWEST_FILES, len(images) / 2) and _has_a_decoder(with_its_number(device))


def plain_jpeg(image: ImageLike, max_size: int) -> Jpeg | None:
    """The file if it is a whole baseline JPEG that needs no turning or shrinking. Pillow judges any other."""
    if not is_path(image):
        return None
    try:
        with open(image, "rb") as file:
            header = Image.open(file, formats=("JPEG",))
            span = _SPANS.get(tuple(layer[:3] for layer in getattr(header, "layer", ())))
            is_plain = not header.info.get("progressive") and header.info.get("adobe_transform", 1) == 1
            fits = min(header.size) >= _LEAST_SIDE and max(header.size) <= max_size
            if not (span and is_plain and fits) or header.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                return None
            file.seek(0)
            content = bytearray(file.read())
    except Exception:
        return None
    return (
        Jpeg(torch.frombuffer(content, dtype=torch.uint8), span, header.size[::-1])
        if content.endswith(_END_OF_IMAGE)
        else None
    )


def card_batches(
    load: Callable[[int], Tensor],
    jpeg_of: Callable[[int], Jpeg | None],
    places: Sequence[int],
    device: torch.device,
) -> Iterator[Sequence[Tensor]]:
    """As `image_batches`. Images for which `jpeg_of` gives None, or that the card refuses, go to `load`."""
    upload = uploader(device)
    full_area = batch_pixels(device)
    # Each thread has a current card of its own.
    device = with_its_number(device)

    def decode(some: Sequence[int]) -> tuple[list[Jpeg | None], PackedImages | None, list[Tensor]]:
        jpegs = list(map(jpeg_of, some))
        decoded = _decoded([jpeg for jpeg in jpegs if jpeg], device)
        jpegs = jpegs if decoded else [None] * len(some)
        others = [place for place, jpeg in zip(some, jpegs, strict=True) if not jpeg]
        return jpegs, decoded, list(map_in_threads(load, others))

    chunks = [places[start : start + MOST_IN_A_BATCH] for start in range(0, len(places), MOST_IN_A_BATCH)]
    for jpegs, decoded, others in map_in_threads(decode, chunks, _N_THREADS, _N_THREADS):
        batch = _finished(decoded, [jpeg for jpeg in jpegs if jpeg]) if decoded else upload(others)
        if decoded and others:
            of_the_card, of_the_host = iter(batch), iter(upload(others))
            batch = [next(of_the_card if jpeg else of_the_host) for jpeg in jpegs]
        area = sum(height * width for _, height, width in shapes_of(batch))
        size = max(1, len(batch) * full_area // area)
        yield from (batch[start : start + size] for start in range(0, len(batch), size))


def _decoded(jpegs: list[Jpeg], device: torch.device) -> PackedImages | None:
    """The decoder writes on a stream of its own, so it must get memory that no queued work still uses."""
    from torchvision.io import decode_jpeg

    stream = side_stream(device)
    try:
        with torch.cuda.stream(stream):
            images = decode_jpeg([jpeg.content for jpeg in jpegs], device=device) if jpegs else None
            joined = unpacked(*packed(images)) if images else None
            stream.synchronize()
    except RuntimeError:
        return None
    return joined


def _finished(decoded: PackedImages, jpegs: list[Jpeg]) -> Sequence[Tensor]:
    decoded.pixels.record_stream(torch.cuda.current_stream(decoded.pixels.device))
    return smooth_chroma(decoded, torch.tensor([jpeg.span for jpeg in jpegs], device="cpu"))


@cache
def _has_a_decoder(device: torch.device) -> bool:
    if torch.cuda.get_device_capability(device) not in _CHIPS:
        return False
    noise = np.random.default_rng(0).integers(80, 176, (45, 70, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "JPEG", quality=95, subsampling="4:2:0")
    jpegs = [Jpeg(torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8), (2, 2), (45, 70))]
    try:
        decoded = _decoded(jpegs, device)
    except (ImportError, OSError, RuntimeError):
        return False
    expected = np.asarray(Image.open(file)).transpose(2, 0, 1)
    if not decoded:
        return False
    found = _finished(decoded, jpegs)[0].numpy(force=True)
    return bool(np.abs(found.astype(int) - expected).mean() < _MOST_MEAN_DIFFERENCE)
