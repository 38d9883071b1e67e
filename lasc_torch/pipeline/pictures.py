"""The images of one job, each decoded as seldom as can be."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch._support.resources import free_memory
from lasc_torch.data.images.decoders import has_a_header
from lasc_torch.data.images.image import ImageLike, ImageSettings, UnreadableImageError, is_path, naming
from lasc_torch.data.images.loading import find_unreadable, image_batches, map_in_threads, refuse_unreadable
from lasc_torch.data.images.ranges import (
    Ranges,
    Stretch,
    extent,
    learn_ranges,
    require_full_depth,
    stretch_for,
)
from lasc_torch.pipeline.glances import Glance, glance

T = TypeVar("T")

_HOST = torch.device("cpu")


class _Notes(NamedTuple):
    """What a survey notes of an image, before any range is learnt."""

    digest: bytes
    depth: str
    low: float
    high: float


class Pictures:
    """Images by their place in a list. What one looks like is noted when it is first decoded.

    A fit reads its images several times, and starts with `survey`. An answer reads them once, and starts
    with `check_headers`.

    Args:
        images: Paths, PIL images, arrays or tensors.
        settings: How they are read. A `value_range` in them wins over `ranges`.
        ranges: What a fit has learnt. With None, `survey` learns them.
        widens: Whether a learnt range grows for an image that exceeds it.

    Attributes:
        glances: What each image that has been decoded looks like.
        full_sizes: The height and width of each, before `max_size` scaled it down.
        digests: A hash of each one's pixels, which exact copies share. Only `survey` makes them.
    """

    def __init__(
        self,
        images: Sequence[ImageLike],
        settings: ImageSettings,
        ranges: Ranges | None = None,
        widens: bool = True,
    ) -> None:
        self.images = images
        self.settings = settings
        self.ranges = ranges if settings.value_range is None else {}
        self.glances: dict[int, Glance] = {}
        self.full_sizes: dict[int, tuple[int, int]] = {}
        self.digests: dict[int, bytes] = {}
        self._widens = widens
        self._depths: dict[int, str] = {}
        self._kept: dict[int, Tensor] = {}

    def survey(self, training_places: Iterable[int] | None = None) -> list[Glance]:
        """Decode every image now, and keep the files' pixels in up to an eighth of the free memory.

        Each process takes its own share.

        Args:
            training_places: The images that the ranges are learnt from, if not all.

        Raises:
            UnreadableImageError: It names the images that cannot be read.
        """
        places = range(len(self.images))
        mine = distributed.my_share(places)
        notes = self._of_all(self._noted(mine))
        self.digests = {place: noted.digest for place, noted in enumerate(notes)}
        self._depths = {place: noted.depth for place, noted in enumerate(notes)}
        if self.ranges is None:
            self.ranges = learn_ranges(notes[place][1:] for place in training_places or places)
            for place in mine:
                if self._stretch(place) or self._depths[place] not in self.ranges:
                    del self.glances[place]
        glances = self._of_all(map_in_threads(partial(_or_fault, self._glance), mine))
        self.glances = dict(enumerate(glances))
        return glances

    def check_headers(self) -> None:
        """Refuse now, with no decoding, a list with a file that is missing or is no image."""
        if not all(has_a_header(image) for image in self.images if is_path(image)):
            faults = find_unreadable(
                self.images, value_range=self.settings.value_range, bands=self.settings.bands
            )
            refuse_unreadable(self.images, faults)

    def load(self, place: int) -> Tensor:
        """One image's pixels."""
        # A user's `prepare` may work in place.
        return self._stretched(
            place, self._kept[place].clone() if place in self._kept else self._decoded(place)
        )

    def batches(self, places: Sequence[int], device: torch.device) -> Iterator[list[Tensor]]:
        """The pixels of these images on the device. If one cannot be read, all such are named."""
        try:
            yield from image_batches(self.load, places, self.settings.max_size, device)
        except UnreadableImageError:
            tried = zip(places, map_in_threads(partial(_or_fault, self._glance), places), strict=True)
            refuse_unreadable(self.images, {place: each for place, each in tried if isinstance(each, str)})
            raise

    def name(self, place: int) -> str:
        """What a message calls an image."""
        image = self.images[place]
        return f"the image {image}" if is_path(image) else f"image {place}"

    def _decoded(self, place: int) -> Tensor:
        with naming(self.name(place), is_a_file=False):
            pixels, self.full_sizes[place], self._depths[place] = self.settings.read(self.images[place])
        return pixels

    def _stretch(self, place: int) -> Stretch | None:
        return stretch_for(self.ranges or {}, self._depths[place], self._widens)

    def _stretched(self, place: int, pixels: Tensor) -> Tensor:
        depth = self._depths[place]
        if stretch := self._stretch(place):
            pixels = stretch(pixels)
        elif self.settings.value_range is None and self.ranges is not None and depth not in self.ranges:
            with naming(self.name(place), is_a_file=False):
                require_full_depth(pixels, depth)
        if place not in self.glances:
            self.glances[place] = glance(pixels)
        return pixels

    def _glance(self, place: int) -> Glance:
        if place not in self.glances:
            self.load(place)
        return self.glances[place]

    def _noted(self, places: Sequence[int]) -> Iterator[_Notes | str]:
        room = distributed.my_memory(free_memory(_HOST), _HOST) // 8
        for place, found in zip(places, map_in_threads(partial(_or_fault, self._note), places), strict=True):
            if isinstance(found, str):
                yield found
                continue
            pixels, notes = found
            if is_path(self.images[place]) and pixels.nbytes <= room:
                self._kept[place] = pixels
                room -= pixels.nbytes
            yield notes

    def _note(self, place: int) -> tuple[Tensor, _Notes]:
        pixels = self._decoded(place)
        self._stretched(place, pixels)
        digest = hashlib.sha256(repr(tuple(pixels.shape)).encode())
        digest.update(pixels.contiguous().numpy(force=True).data)
        depth = self._depths[place]
        low, high = torch.cat(extent(pixels, depth)).flatten().tolist()
        return pixels, _Notes(digest.digest()[:16], depth, low, high)

    def _of_all(self, my_results: Iterable[T | str]) -> list[T]:
        """The results of all processes, unless a fault is among them."""
        results = distributed.gathered(list(my_results))
        refuse_unreadable(
            self.images, {place: each for place, each in enumerate(results) if isinstance(each, str)}
        )
        return [each for each in results if not isinstance(each, str)]


def _or_fault(work: Callable[[int], T], place: int) -> T | str:
    try:
        return work(place)
    except UnreadableImageError as error:
        return str(error)
