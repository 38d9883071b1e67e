"""The source for several feature extractors, which decodes an image once for all of them."""

from collections.abc import Iterator, Mapping
from typing import Self

import torch
from torch import Tensor

from lasc_torch.encoders.streams import Stream, StreamEncoder
from lasc_torch.features.streams import FeatureStreams
from lasc_torch.pipeline.image_source import ImageSource


class StreamSource:
    """The same images under each of several extractors.

    Args:
        sources: For each extractor's name, its source of those images.

    Attributes:
        device: Where the descriptors are computed.
    """

    def __init__(self, sources: Mapping[str, ImageSource]) -> None:
        self.sources = dict(sources)
        self._first = next(iter(sources.values()))
        self.device = self._first.device

    @classmethod
    def of(cls, images: ImageSource, features: FeatureStreams) -> Self:
        """The images of a source that has surveyed them, under all of `features`."""
        return cls({name: images.described_by(each) for name, each in features.extractors.items()})

    def __len__(self) -> int:
        return len(self._first)

    def select(self, rows: list[int]) -> Self:
        """A source of the images with these numbers."""
        return type(self)({name: source.select(rows) for name, source in self.sources.items()})

    def batches(self) -> Iterator[Self]:
        """Consecutive parts, whose images are decoded and on the device."""
        start = 0
        for pixels in self._first.pixels():
            part = self.select(list(range(start, start + len(pixels))))
            yield type(self)({name: source.loaded_as(pixels) for name, source in part.sources.items()})
            start += len(pixels)

    @torch.no_grad()
    def sums(self, encoder: StreamEncoder) -> Iterator[Tensor]:
        """The packed sums that `encoder.normalize` takes, in batches."""
        streams = encoder.pooling_streams
        for batch in self.batches():
            sums: dict[str, Tensor] = {}
            for extractor, source in batch.sources.items():
                sums |= _pooled(source, {name: s for name, s in streams.items() if s.features == extractor})
            yield torch.cat([sums[name].flatten(1) for name in streams], 1)


def _pooled(source: ImageSource, streams: Mapping[str, Stream]) -> dict[str, Tensor]:
    """The sums of the streams that one extractor feeds. No descriptor is computed twice, or in vain."""
    if not streams:
        return {}
    (name, stream), *others = streams.items()
    if not others and stream.channels is None:
        # One encoder alone can take the path that never writes the descriptors out.
        return {name: torch.cat(list(source.sums(stream.encoder)))}
    described = list(source.bags())
    return {name: torch.cat([stream.pool(bags) for bags in described]) for name, stream in streams.items()}
