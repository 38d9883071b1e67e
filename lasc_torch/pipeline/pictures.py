"""The images of one job, each decoded as seldom as can be."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar, cast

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
    require_within_range,
    stretch_for,
)
from lasc_torch.pipeline.glances import Glance, glance

T = TypeVar("T")

_HOST = torch.device("cpu")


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
        self._room = 0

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
        self._room = distributed.my_memory(free_memory(_HOST), _HOST) // 8
        notes = self._unless_faults(places, distributed.gathered(_tried(self._note, mine)))
        for place, (digest, depth, _) in enumerate(notes):
            self.digests[place], self._depths[place] = digest, depth
        if self.ranges is None:
            self.ranges = learn_ranges(notes[place][1:] for place in training_places or places)
            for place in mine:
                if self._stretch(place) or self._depths[place] not in self.ranges:
                    del self.glances[place]
        glances = self._unless_faults(places, distributed.gathered(_tried(self._glance, mine)))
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
        pixels = self._kept[place].clone() if place in self._kept else self._decoded(place)
        return self._stretched(place, pixels)

    def batches(self, places: Sequence[int], device: torch.device) -> Iterator[list[Tensor]]:
        """The pixels of these images on the device. If one cannot be read, all such are named."""
        try:
            yield from image_batches(self.load, places, self.settings.max_size, device)
        except UnreadableImageError:
            self._unless_faults(places, _tried(self._glance, places))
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
        stretch = self._stretch(place)
        pixels = stretch(pixels) if stretch else pixels
        if self.settings.value_range is None and self.ranges is not None and depth not in self.ranges:
            with naming(self.name(place), is_a_file=False):
                if stretch is None:
                    require_full_depth(pixels, depth)
                elif not stretch.widens:
                    require_within_range(pixels, depth)
        if place not in self.glances:
            self.glances[place] = glance(pixels)
        return pixels

    def _glance(self, place: int) -> Glance:
        if place not in self.glances:
            self.load(place)
        return self.glances[place]

    def _note(self, place: int) -> tuple[bytes, str, list[float]]:
        """An image's digest, depth and extent, none of which depends on the ranges."""
        pixels = self._decoded(place)
        self._stretched(place, pixels)
        if is_path(self.images[place]) and pixels.nbytes <= self._room:
            self._room -= pixels.nbytes
            self._kept[place] = pixels
        digest = hashlib.sha256(repr(tuple(pixels.shape)).encode())
        digest.update(pixels.contiguous().numpy(force=True).data)
        depth = self._depths[place]
        return digest.digest()[:16], depth, torch.cat(extent(pixels, depth)).flatten().tolist()

    def _unless_faults(self, places: Sequence[int], results: list[T | str]) -> list[T]:
        faults = {place: each for place, each in zip(places, results, strict=True) if isinstance(each, str)}
        refuse_unreadable(self.images, faults)
        return cast(list[T], results)


def _tried(work: Callable[[int], T], places: Sequence[int]) -> list[T | str]:
    """For each place the result, or why its image cannot be read."""

    def attempt(place: int) -> T | str:
        try:
            return work(place)
        except UnreadableImageError as error:
            return str(error)

    return list(map_in_threads(attempt, places))
