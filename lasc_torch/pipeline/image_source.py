"""The source for images."""

import copy
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Self

import torch
from torch import Tensor

from lasc_torch._support.distributed import my_memory
from lasc_torch._support.resources import free_memory
from lasc_torch.bags import Bags
from lasc_torch.data.images.image import ImageLike, ImageSettings
from lasc_torch.data.images.loading import image_batches
from lasc_torch.encoders.base import Encoder
from lasc_torch.features.base import Features
from lasc_torch.features.dense import DenseFeatures
from lasc_torch.features.position import without_position
from lasc_torch.pipeline.pixels_to_sums import pool_with_each
from lasc_torch.pipeline.sources import Source, batched, sample_of
from lasc_torch.pipeline.survey import Glance, survey


class ImageSource(Source):
    """The bags that a feature extractor makes of images.

    Descriptors that had to be computed for a sample are kept for the next reading, in up to a quarter
    of the free memory. Dense SIFT and colour compute only those that the sample takes, and so keep none.

    Args:
        images: Paths, PIL images, arrays or tensors.
        features: It is moved to `device`.
        settings: How the images are loaded.
        device: Where the descriptors are computed.
        glances: What `survey` gave for the images. By default they are surveyed now, so that an
            unreadable file raises before any long work.
        read_often: Keep the descriptors of every reading in that way, and not only a sample's.
    """

    def __init__(
        self,
        images: Sequence[ImageLike],
        features: Features,
        settings: ImageSettings,
        device: torch.device,
        glances: Sequence[Glance] | None = None,
        read_often: bool = False,
    ) -> None:
        super().__init__(len(images), device)
        self.features = features.to(device)
        self.settings = settings
        self._images = images
        self._glances = survey(images, settings) if glances is None else glances
        self._kept = _KeptBags(device)
        self._loaded: dict[int, Tensor] | None = None
        self._can_skip_descriptors = type(without_position(features)).sample is not Features.sample
        self._keeps_all = read_often and not self._can_skip_descriptors

    @property
    def images(self) -> list[ImageLike]:
        """The images, as they were given."""
        return [self._images[place] for place in self.places]

    @property
    def glances(self) -> list[Glance]:
        """Each image's size, brightness and blankness, once it is loaded."""
        return [self._glances[place] for place in self.places]

    def described_by(self, features: Features) -> "ImageSource":
        """The same images under another extractor."""
        if features is self.features:
            return self
        other = ImageSource(self._images, features, self.settings, self.device, self._glances)
        return other.select(self.places)

    def loaded_as(self, pixels: list[Tensor]) -> Self:
        """This source, with its images at hand as `pixels` gave them, so that it decodes none."""
        loaded = copy.copy(self)
        loaded._loaded = dict(zip(self.places, pixels, strict=True))
        return loaded

    def pixels(self) -> Iterator[list[Tensor]]:
        """The loaded images on the device, in batches."""
        if self._loaded is not None:
            return iter([[self._loaded[place] for place in self.places]])
        return image_batches(self.images, self.settings, self.device)

    def lengths(self) -> list[int]:
        sizes = [(seen.height, seen.width) for seen in self.glances]
        extractor = without_position(self.features)
        if isinstance(extractor, DenseFeatures):
            return [extractor.count(*size) for size in sizes]
        # Images that `prepare` brings to one shape give equally many, so one of them stands for all.
        shape_of = {size: self._prepared_shape(*size) for size in set(sizes)}
        row_of = {shape_of[size]: row for row, size in enumerate(sizes)}
        batches = self.select(row_of.values()).bags(keep=True)
        length_of = dict(zip(row_of, (n for bags in batches for n in bags.lengths), strict=True))
        return [length_of[shape_of[size]] for size in sizes]

    @torch.no_grad()
    def bags(self, keep: bool = False) -> Iterator[Bags]:
        """All bags in order, in batches. With `keep`, those that memory holds are not computed again."""
        for is_kept, run in self._runs():
            if is_kept:
                yield from batched(self._kept[place] for place in run.places)
                continue
            places = iter(run.places)
            for pixels in run.pixels():
                bags = self.features(pixels)
                if keep or self._keeps_all:
                    self._kept.offer([next(places) for _ in pixels], bags)
                yield bags

    @torch.no_grad()
    def sample(self, quota: int, generator: torch.Generator) -> Iterator[Tensor]:
        if self._can_skip_descriptors:
            yield from (self.features.sample(pixels, quota, generator) for pixels in self.pixels())
        else:
            yield from (sample_of(bags, quota, generator) for bags in self.bags(keep=True))

    def sums(self, encoder: Encoder) -> Iterator[Tensor]:
        return (sums for [sums] in self.sums_of_each([encoder]))

    @torch.no_grad()
    def sums_of_each(self, encoders: Sequence[Encoder]) -> Iterator[list[Tensor]]:
        """`sums` for several encoders, from one reading of the images."""
        for is_kept, run in self._runs():
            if is_kept or self._keeps_all:
                yield from ([encoder.pool(bags) for encoder in encoders] for bags in run.bags())
            else:
                yield from (pool_with_each(self.features, encoders, pixels) for pixels in run.pixels())

    def _runs(self) -> list[tuple[bool, Self]]:
        """Consecutive parts, each with whether its bags are kept."""
        runs = groupby(range(len(self)), lambda row: self.places[row] in self._kept)
        return [(is_kept, self.select(rows)) for is_kept, rows in runs]

    def _prepared_shape(self, height: int, width: int) -> torch.Size:
        return self.features.prepare(torch.zeros(1, 3, height, width, device=self.device)).shape


class _KeptBags(dict[int, Bags]):
    """Single bags by their place, in no more than a quarter of the memory that was free at first."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._room: int | None = None

    def offer(self, places: list[int], bags: Bags) -> None:
        if self._room is None:
            self._room = my_memory(free_memory(self._device), self._device) // 4
        if bags.values.nbytes <= self._room:
            self._room -= bags.values.nbytes
            self.update({place: bags[row : row + 1] for row, place in enumerate(places)})
