"""Bringing batches of decoded images to a device: how many pixels at a time, and how they travel."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor

from lasc_torch._support.resources import free_memory, with_its_number
from lasc_torch.backends.packing import PackedImages, shapes_of

_PIXELS_ON_A_CPU = 2**20
_MOST_PIXELS_ON_A_GPU = 2**24
# Dense SIFT's descriptors take 160 bytes a pixel, and the steps around them a few times that.
_WORKING_BYTES_PER_PIXEL = 1024


def batch_pixels(device: torch.device) -> int:
    """Pixels to a batch: enough to hide Python's overhead on a CPU, and the launches' on a GPU."""
    if device.type == "cpu":
        return _PIXELS_ON_A_CPU
    return min(_MOST_PIXELS_ON_A_GPU, free_memory(device) // _WORKING_BYTES_PER_PIXEL)


def uploader(device: torch.device) -> Callable[[list[Tensor]], Sequence[Tensor]]:
    """A function that brings a list of tensors to `device`."""
    if device.type == "cpu":
        return lambda tensors: [tensor.cpu() for tensor in tensors]
    return partial(_upload, device=device, copying=side_stream(with_its_number(device)))


@cache
def side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all copies to a card, as torch keeps a pool of memory for each stream."""
    return torch.cuda.Stream(device, priority=-1)


def _upload(tensors: list[Tensor], device: torch.device, copying: torch.cuda.Stream) -> Sequence[Tensor]:
    """Send the tensors of each dtype in one copy, which overlaps queued work and makes no one wait."""
    computing = torch.cuda.current_stream(device)
    uploaded = [tensor if tensor.is_cpu else tensor.to(device) for tensor in tensors]
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors if tensor.is_cpu):
        places = [place for place, tensor in enumerate(tensors) if tensor.is_cpu and tensor.dtype == dtype]
        sizes = [tensors[place].numel() for place in places]
        with torch.cuda.stream(copying):
            # torch keeps pinned memory from being used again until the copy from it has ended.
            pinned = torch.empty(sum(sizes), dtype=dtype, device="cpu", pin_memory=True)
            torch.cat([tensors[place].flatten() for place in places], out=pinned)
            joined = pinned.to(device, non_blocking=True)
        computing.wait_stream(copying)
        # It was allocated for the copying stream, and must not be handed out again while the other reads it.
        joined.record_stream(computing)
        images = PackedImages(joined, shapes_of([tensors[place] for place in places]))
        if len(places) == len(tensors):
            return images
        for place, pixels in zip(places, images, strict=True):
            uploaded[place] = pixels
    return uploaded
