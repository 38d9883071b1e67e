"""The source for images."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Literal, Self

import torch
from torch import Tensor

from lasc_torch._support.distributed import my_memory
from lasc_torch._support.resources import free_memory, with_its_number
from lasc_torch.bags import Bags
from lasc_torch.data.faults import InputsError
from lasc_torch.data.images.image import ImageLike
from lasc_torch.encoders.streams import ONLY, Stream
from lasc_torch.features.base import Features
from lasc_torch.features.dense import DenseFeatures
from lasc_torch.features.position import without_position
from lasc_torch.features.streams import FeatureStreams
from lasc_torch.pipeline.exposure import Exposure, exposure_of, why_blank
from lasc_torch.pipeline.glances import Glance
from lasc_torch.pipeline.pictures import Pictures
from lasc_torch.pipeline.pixels_to_sums import pool_by_short_cut
from lasc_torch.pipeline.sources import BATCH_FLOATS, Batch, Source

Keeping = Literal["nothing", "sampled", "all"]

_MOST_KEPT_IN_A_BATCH = 64


def extractors_of(features: Features | FeatureStreams) -> dict[str, Features]:
    """Several extractors by their names, and one as the only one."""
    return {ONLY: features} if isinstance(features, Features) else features.extractors


def _on(device: torch.device, features: Features | FeatureStreams) -> dict[str, Features]:
    """Moving a network to where it is would take as long as decoding a photo."""
    extractors = extractors_of(features)
    for each in extractors.values():
        first = next(each.parameters(), None)
        if first is None or first.device != with_its_number(device):
            each.to(device)
    return extractors


class ImageSource(Source):
    """The bags that feature extractors make of images. One decoding serves all extractors.

    Args:
        pictures: The images.
        features: It is moved to `device`.
        device: Where the descriptors are computed.
        keeping: Which descriptors are kept for the next reading, in up to a quarter of the free memory.
            Dense SIFT and colour compute only those that a sample takes, and so keep none.
        exposure: What the training images were like. Without it, no image counts as blank.
    """

    def __init__(
        self,
        pictures: Pictures,
        features: Features | FeatureStreams,
        device: torch.device,
        keeping: Keeping = "sampled",
        exposure: Exposure | None = None,
    ) -> None:
        super().__init__(len(pictures.images), device)
        self.pictures = pictures
        self.extractors = _on(device, features)
        self.keeping = keeping
        self.kept = _KeptBags(device)
        self.exposure = exposure
        self._why_blank: dict[int, str | None] = {}

    @property
    def images(self) -> list[ImageLike]:
        """The images, as they were given."""
        return [self.pictures.images[place] for place in self.places]

    @property
    def glances(self) -> list[Glance]:
        """What each image looks like. All must have been decoded."""
        return [self.pictures.glances[place] for place in self.places]

    @property
    def digests(self) -> list[bytes]:
        """A hash of each image's pixels. All must have been surveyed."""
        return [self.pictures.digests[place] for place in self.places]

    def blanks(self) -> dict[int, str]:
        """For the row of each image that has nothing to describe, a message with its name and the cause.

        Images that have not been decoded yet are passed over.
        """
        for place in self.places:
            if place in self.pictures.glances:
                self._note_if_blank(place, partial(self.pictures.load, place))
        causes = ((row, place, self._why_blank.get(place)) for row, place in enumerate(self.places))
        return {row: f"{self.pictures.name(place)} {cause}" for row, place, cause in causes if cause}

    def take_as_training(self) -> Exposure:
        """Measure the surveyed images, and refuse them if none has anything to describe."""
        self.exposure = exposure_of(self.glances)
        blanks = self.blanks()
        if len(blanks) == len(self):
            raise InputsError.among(self.images, blanks, "No image is left to fit on.")
        return self.exposure

    def described_by(self, features: Features | FeatureStreams) -> Self:
        """The same images under other extractors. It shares whatever this source has kept."""
        other = copy.copy(self)
        other.extractors = _on(self.device, features)
        other._why_blank = {}
        return other

    def lengths(self, extractor: str = ONLY) -> list[int]:
        features = self.extractors[extractor]
        sizes = [(seen.height, seen.width) for seen in self.glances]
        if isinstance(dense := without_position(features), DenseFeatures):
            return [dense.count(*size) for size in sizes]
        # Images that `prepare` brings to one shape give equally many, so one of them stands for all.
        blanks = ((size, torch.zeros(1, 3, *size, device=self.device)) for size in set(sizes))
        shape_of = {size: features.prepare(blank).shape for size, blank in blanks}
        row_of = {shape_of[size]: row for row, size in enumerate(sizes)}
        batches = self.select(row_of.values()).batches()
        lengths = (length for batch in batches for length in batch.bags(extractor, for_a_sample=True).lengths)
        length_of = dict(zip(row_of, lengths, strict=True))
        return [length_of[shape_of[size]] for size in sizes]

    def batches(self) -> Iterator["ImageBatch"]:
        for is_kept, run in self._runs():
            if all(is_kept):
                yield from self._batches_of_kept(run)
                continue
            start = 0
            for pixels in self.pictures.batches(run, self.device):
                places = run[start : start + len(pixels)]
                # A GPU would have to be waited for, so there `blanks` reads a doubtful image again.
                for row, place in enumerate(places if self.device.type == "cpu" else ()):
                    self._note_if_blank(place, partial(pixels.__getitem__, row))
                yield ImageBatch(self, places, pixels)
                start += len(pixels)

    def _note_if_blank(self, place: int, pixels: Callable[[], Tensor]) -> None:
        if self.exposure is not None and place not in self._why_blank:
            features = next(iter(self.extractors.values()))
            seen = self.pictures.glances[place]
            self._why_blank[place] = why_blank(
                seen, self.exposure, features, lambda: pixels().to(self.device)
            )

    def _runs(self) -> list[tuple[list[bool], list[int]]]:
        """Consecutive places, with whether each extractor's bags of them are kept."""
        runs = groupby(
            self.places, lambda place: [(each, place) in self.kept for each in self.extractors.values()]
        )
        return [(is_kept, list(run)) for is_kept, run in runs]

    def _batches_of_kept(self, places: list[int]) -> Iterator["ImageBatch"]:
        n_floats = sum(self.kept[each, places[0]].values.numel() for each in self.extractors.values())
        size = min(_MOST_KEPT_IN_A_BATCH, 1 + BATCH_FLOATS // max(1, n_floats))
        return (ImageBatch(self, places[start : start + size], []) for start in range(0, len(places), size))


class ImageBatch(Batch):
    """A few images. An extractor describes them when it is first asked to.

    Attributes:
        places: Theirs among the source's pictures.
        pixels: On the device. There are none if all descriptors were kept.
    """

    def __init__(self, source: ImageSource, places: Sequence[int], pixels: Sequence[Tensor]) -> None:
        self.places = places
        self.pixels = pixels
        self._source = source
        self._described: dict[str, Bags] = {}

    def __len__(self) -> int:
        return len(self.places)

    @torch.no_grad()
    def bags(self, extractor: str = ONLY, for_a_sample: bool = False) -> Bags:
        if extractor not in self._described:
            self._described[extractor] = self._describe(self._source.extractors[extractor], for_a_sample)
        return self._described[extractor]

    @torch.no_grad()
    def sample(self, extractor: str, quota: int, generator: torch.Generator) -> Tensor:
        features = self._source.extractors[extractor]
        if _can_skip_descriptors(features):
            return features.sample(self.pixels, quota, generator)
        self.bags(extractor, for_a_sample=True)
        return super().sample(extractor, quota, generator)

    def pool(self, stream: Stream) -> Tensor:
        features = self._source.extractors[stream.features]
        sums = pool_by_short_cut(features, stream.encoder, self.pixels) if stream.channels is None else None
        return super().pool(stream) if sums is None else sums

    def _describe(self, features: Features, for_a_sample: bool) -> Bags:
        kept, keeping = self._source.kept, self._source.keeping
        if all((features, place) in kept for place in self.places):
            return Bags.cat([kept[features, place] for place in self.places])
        bags = features(self.pixels)
        is_wanted = keeping == "all" or (keeping == "sampled" and for_a_sample)
        if is_wanted and not _can_skip_descriptors(features):
            kept.offer(features, self.places, bags)
        return bags


def _can_skip_descriptors(features: Features) -> bool:
    return type(without_position(features)).sample is not Features.sample


class _KeptBags(dict[tuple[Features, int], Bags]):
    """Single bags by their extractor and place, in a quarter of the memory that was free at first."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._room: int | None = None

    def offer(self, features: Features, places: Sequence[int], bags: Bags) -> None:
        if self._room is None:
            self._room = my_memory(free_memory(self._device), self._device) // 4
        if bags.values.nbytes <= self._room:
            self._room -= bags.values.nbytes
            self.update({(features, place): bags[row : row + 1] for row, place in enumerate(places)})
