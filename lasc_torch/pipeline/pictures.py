"""The images of one job, each decoded as seldom as can be."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch._support.resources import free_memory
from lasc_torch.data.images.decoders import has_a_header
from lasc_torch.data.images.image import ImageLike, ImageSettings, UnreadableImageError, is_path
from lasc_torch.data.images.loading import image_batches, map_in_threads, require_readable
from lasc_torch.pipeline.glances import Glance, glance

_HOST = torch.device("cpu")


class Pictures:
    """Images by their place in a list. What one looks like is noted when it is first decoded.

    A fit reads its images several times, and starts with `survey`. An answer reads them once, and starts
    with `check_headers`.

    Attributes:
        glances: What each image that has been decoded looks like.
        full_sizes: The height and width of each, before `max_size` scaled it down.
        digests: A hash of each one's pixels, which exact copies share. Only `survey` makes them.
    """

    def __init__(self, images: Sequence[ImageLike], settings: ImageSettings) -> None:
        self.images = images
        self.settings = settings
        self.glances: dict[int, Glance] = {}
        self.full_sizes: dict[int, tuple[int, int]] = {}
        self.digests: dict[int, bytes] = {}
        self._kept: dict[int, Tensor] = {}

    def survey(self) -> list[Glance]:
        """Decode every image now, and keep the files' pixels in up to an eighth of the free memory.

        Each process takes its own share.

        Raises:
            UnreadableImageError: It names the files that cannot be read.
        """
        places = range(len(self.images))
        mine = distributed.my_share(places)
        room = distributed.my_memory(free_memory(_HOST), _HOST) // 8
        for place, pixels in zip(mine, map_in_threads(self._try_to_load, mine), strict=True):
            if pixels is not None and is_path(self.images[place]) and pixels.nbytes <= room:
                self._kept[place] = pixels
                room -= pixels.nbytes
        glances = distributed.gathered([self.glances.get(place) for place in mine])
        self.glances = {place: seen for place, seen in enumerate(glances) if seen}
        digests = distributed.gathered([self.digests.get(place) for place in mine])
        self.digests = {place: digest for place, digest in enumerate(digests) if digest}
        unreadable = [place for place in places if place not in self.glances]
        require_readable([self.images[place] for place in unreadable], self.settings)
        # A file that passes the quicker check above raises its own error here.
        for place in unreadable:
            self.load(place)
        return [self.glances[place] for place in places]

    def check_headers(self) -> None:
        """Refuse now, with no decoding, a list with a file that is missing or is no image."""
        if not all(has_a_header(image) for image in self.images if is_path(image)):
            require_readable(self.images, self.settings)

    def load(self, place: int) -> Tensor:
        """One image's pixels."""
        if place in self._kept:
            # A user's `prepare` may work in place.
            return self._kept[place].clone()
        pixels, self.full_sizes[place] = self.settings.load_with_size(self.images[place])
        if place not in self.glances:
            self.glances[place] = glance(pixels)
        return pixels

    def batches(self, places: Sequence[int], device: torch.device) -> Iterator[list[Tensor]]:
        """The pixels of these images on the device. If one cannot be read, all such are named."""
        try:
            yield from image_batches(self.load, places, self.settings.max_size, device)
        except UnreadableImageError:
            unseen = [self.images[place] for place in places if place not in self.glances]
            require_readable(unseen, self.settings)
            raise

    def _try_to_load(self, place: int) -> Tensor | None:
        with suppress(UnreadableImageError):
            pixels = self.load(place)
            self.digests[place] = _digest(pixels)
            return pixels
        return None


def _digest(pixels: Tensor) -> bytes:
    digest = hashlib.sha256(repr(tuple(pixels.shape)).encode())
    digest.update(pixels.contiguous().numpy(force=True).data)
    return digest.digest()[:16]
