"""The images of one job, each decoded as seldom as can be."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch._support.resources import free_memory
from lasc_torch.data.images.decoders import has_a_header
from lasc_torch.data.images.image import ImageLike, ImageSettings, UnreadableImageError, is_path, naming
from lasc_torch.data.images.loading import find_unreadable, image_batches, refuse_unreadable
from lasc_torch.data.images.on_card import Jpeg, card_batches, plain_jpeg, suits_the_card
from lasc_torch.data.images.ranges import (
    Ranges,
    Stretch,
    extent,
    learn_ranges,
    require_full_depth,
    require_within_range,
    stretch_for,
)
from lasc_torch.pipeline.glances import Glance, Glances, glance

Read = Callable[[int], Tensor]
"""Gives the pixels of the image at a place."""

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
        self.glances = Glances()
        self.full_sizes: dict[int, tuple[int, int]] = {}
        self.digests: dict[int, bytes] = {}
        self._widens = widens
        self._depths: dict[int, str] = {}
        self._kept: dict[int, Tensor] = {}
        self._room = 0
        self._card_decodes: dict[torch.device, bool] = {}

    def survey(
        self, training_places: Iterable[int] | None = None, device: torch.device = _HOST
    ) -> list[Glance]:
        """Decode every image now, and keep the files' pixels in up to an eighth of the free memory.

        Each process takes its own share.

        Args:
            training_places: The images that the ranges are learnt from, if not all.
            device: Where they are looked at.

        Raises:
            UnreadableImageError: It names the images that cannot be read.
        """
        places = range(len(self.images))
        mine = distributed.my_share(places)
        self._room = distributed.my_memory(free_memory(_HOST), _HOST) // 8
        extents: dict[int, Sequence[float]] = {}
        self._look(partial(self._note, extents), mine, device)
        notes = distributed.gathered(
            [(self.digests[at], self._depths[at], extents.get(at) or self.glances[at].extent) for at in mine]
        )
        for place, (digest, depth, _) in enumerate(notes):
            self.digests[place], self._depths[place] = digest, depth
        if self.ranges is None:
            self.ranges = learn_ranges(notes[place][1:] for place in training_places or places)
            stale = [
                place for place in mine if self._stretch(place) or self._depths[place] not in self.ranges
            ]
            self.glances.forget(stale)
            self._look(self._pixels, stale, device)
        glances = distributed.gathered([self.glances[place] for place in mine])
        self.glances.known = dict(enumerate(glances))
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
        return self._seen(place, self._pixels(place))

    def batches(self, places: Sequence[int], device: torch.device) -> Iterator[Sequence[Tensor]]:
        """The pixels of these images on the device. If one cannot be read, all such are named."""
        try:
            if not all(place in self._kept for place in places) and self._is_for_the_card(device):
                yield from self._glanced(card_batches(self._pixels, self._jpeg, places, device), places)
            else:
                yield from self._batches(self._pixels, places, device)
        except UnreadableImageError:
            unseen = [place for place in places if place not in self.glances]
            refuse_unreadable(self.images, self._faults(self._pixels, unseen, device))
            raise

    def name(self, place: int) -> str:
        """What a message calls an image."""
        image = self.images[place]
        return f"the image {image}" if is_path(image) else f"image {place}"

    def _batches(self, read: Read, places: Sequence[int], device: torch.device) -> Iterator[Sequence[Tensor]]:
        """A CPU looks at an image in the thread that decodes it, and a GPU at a whole batch."""
        max_size = self.settings.max_size
        if device.type == "cpu":
            return image_batches(lambda place: self._seen(place, read(place)), places, max_size, device)
        return self._glanced(image_batches(read, places, max_size, device), places)

    def _glanced(
        self, batches: Iterator[Sequence[Tensor]], places: Sequence[int]
    ) -> Iterator[Sequence[Tensor]]:
        start = 0
        for pixels in batches:
            self.glances.take(places[start : start + len(pixels)], pixels)
            start += len(pixels)
            yield pixels

    def _seen(self, place: int, pixels: Tensor) -> Tensor:
        if place not in self.glances.known:
            self.glances.known[place] = glance(pixels)
        return pixels

    def _faults(self, read: Read, places: Sequence[int], device: torch.device) -> dict[int, str]:
        """Look at these images, and say why those that cannot be read cannot."""
        faults = {}

        def attempt(place: int) -> Tensor:
            try:
                return read(place)
            except UnreadableImageError as error:
                faults[place] = str(error)
                return torch.zeros(1, 1, 1, dtype=torch.uint8, device="cpu")

        deque(self._batches(attempt, places, device), maxlen=0)
        return dict(sorted(faults.items()))

    def _look(self, read: Read, places: Sequence[int], device: torch.device) -> None:
        """`_faults`, of which every process refuses those of all."""
        shares = distributed.gathered([self._faults(read, places, device)])
        refuse_unreadable(self.images, dict(sorted(fault for share in shares for fault in share.items())))

    def _is_for_the_card(self, device: torch.device) -> bool:
        if device not in self._card_decodes:
            stretch = stretch_for(self.ranges or {}, "uint8", self._widens)
            is_as_stored = not (self.settings.value_range or self.settings.bands or stretch)
            self._card_decodes[device] = is_as_stored and suits_the_card(
                self.images, self.settings.max_size, device
            )
        return self._card_decodes[device]

    def _jpeg(self, place: int) -> Jpeg | None:
        jpeg = plain_jpeg(self.images[place], self.settings.max_size or 0)
        if jpeg:
            self.full_sizes[place], self._depths[place] = jpeg.size, "uint8"
        return jpeg

    def _pixels(self, place: int) -> Tensor:
        # A user's `prepare` may work in place.
        pixels = self._kept[place].clone() if place in self._kept else self._decoded(place)
        return self._stretched(place, pixels)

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
        return pixels

    def _note(self, extents: dict[int, Sequence[float]], place: int) -> Tensor:
        """Decode an image, note its digest, and keep it if there is room."""
        pixels = self._decoded(place)
        if is_path(self.images[place]) and pixels.nbytes <= self._room:
            self._room -= pixels.nbytes
            self._kept[place] = pixels
        digest = hashlib.sha256(repr(tuple(pixels.shape)).encode())
        digest.update(pixels.contiguous().numpy(force=True).data)
        self.digests[place] = digest.digest()[:16]
        # A glance knows nothing of the levels that stand for "no data".
        if self._depths[place] == "uint16":
            extents[place] = torch.cat(extent(pixels, "uint16")).flatten().tolist()
        return self._stretched(place, pixels)
