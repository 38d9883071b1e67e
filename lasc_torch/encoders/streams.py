"""Several encoders side by side, whose codes make one.

Each stream's code has unit length, and is scaled by the root of its share. So the product of two whole
codes is the streams' products, weighted by their shares. Streams that differ only after pooling have
one dictionary and one set of sums, those of the first of them:

    stream     features   sums of    share
    upright    sift       upright    0.7
    turned     sift       upright    0.2
    color      color      color      0.1

A single encoder is one stream with a share of 1.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from lasc_torch._support.registration import register
from lasc_torch.bags import Bags
from lasc_torch.encoders.base import Encoder
from lasc_torch.storage.forms import Form, Stored

ONLY = ""
"""The name of a stream, and of its extractor, where there is no other."""


def in_channels(values: Tensor, channels: tuple[int, int] | None) -> Tensor:
    """The channels of descriptors `(..., D)` from a start to an end, or all of them for None."""
    return values if channels is None else values[..., slice(*channels)]


@register
@dataclass(frozen=True)
class Stream:
    """One part of a code.

    Attributes:
        features: The name of the extractor that feeds it.
        encoder: What encodes those descriptors.
        share: Its weight among the streams. Before any labels are seen, that is the prior.
        channels: The start and the end of the channels that it takes, or None for all.
        choices: Changes to the encoder's settings, all after pooling, for cross-validation to try.
        max_samples: The most descriptors to fit its dictionary on, or None for the encoder's own choice.
    """

    features: str
    encoder: Encoder
    share: float = 1.0
    channels: tuple[int, int] | None = None
    choices: tuple[dict[str, Any], ...] = ()
    max_samples: int | None = None

    def pool(self, described: Bags | Tensor, xy: Tensor | None = None) -> Tensor:
        """The encoder's sums of the extractor's `Bags`, or of its tokens `(B, N, D)` at `xy`."""
        if isinstance(described, Bags) and self.channels is not None:
            described = described.map(lambda values: in_channels(values, self.channels))
        elif isinstance(described, Tensor):
            described = in_channels(described, self.channels)
        return self.encoder.pool(described, xy=xy)

    def variants(self) -> list[Encoder]:
        """The encoder, and then a copy of it for each of the `choices`."""
        return [self.encoder, *(self.encoder.with_settings(**changes) for changes in self.choices)]

    def pools_as(self, other: "Stream") -> bool:
        """Whether one dictionary and one set of sums serve both."""
        return self is other or (
            (self.features, self.channels) == (other.features, other.channels)
            and type(self.encoder) is type(other.encoder)
            and self.encoder.pooling_settings() == other.encoder.pooling_settings()
        )


class _StreamsForm(Form):
    def take_apart(self, model: Any) -> Stored:
        streams = dict(model.streams)
        # No dictionary is stored twice.
        for name in streams.keys() - model.pooling_streams.keys():
            encoder = streams[name].encoder
            streams[name] = dataclasses.replace(streams[name], encoder=type(encoder)(**encoder.settings()))
        return Stored({"streams": streams}, {})


@register
class StreamEncoder(nn.Module):
    """Streams by name. It stands where an `Encoder` would, and takes what `FeatureStreams` gives.

    Attributes:
        streams: The streams, by name.
        shares: Their shares, which add up to 1.
        out_features: The length of a code.
    """

    _form = _StreamsForm()

    def __init__(self, streams: Mapping[str, Stream]) -> None:
        super().__init__()
        self.streams = dict(streams)
        self.encoders = nn.ModuleList(stream.encoder for stream in streams.values())
        total = sum(stream.share for stream in streams.values())
        self.shares = {name: stream.share / total for name, stream in streams.items()}
        self.out_features = sum(stream.encoder.out_features for stream in streams.values())
        self._sums_of = {
            name: next(first for first, other in streams.items() if stream.pools_as(other))
            for name, stream in streams.items()
        }
        self.share_dictionaries()

    @classmethod
    def of(cls, encoder: Encoder | Self) -> Self:
        """Streams as they are, and one encoder as the only stream."""
        return cls({ONLY: Stream(ONLY, encoder)}) if isinstance(encoder, Encoder) else encoder

    @property
    def has_choices(self) -> bool:
        """Whether labels could decide anything, be it shares or settings."""
        return sum(1 + len(stream.choices) for stream in self.streams.values()) > 1

    @property
    def pooling_streams(self) -> dict[str, Stream]:
        """The streams that pool for themselves. The others take the sums of these."""
        return {name: self.streams[name] for name in self._sums_of.values()}

    @property
    def feature_names(self) -> list[str]:
        """The names of the extractors that feed the streams."""
        return list(dict.fromkeys(stream.features for stream in self.streams.values()))

    @property
    def is_fitted(self) -> bool:
        """Whether every stream has a dictionary."""
        return all(stream.encoder.is_fitted for stream in self.streams.values())

    @property
    def device(self) -> torch.device:
        """Where the dictionaries lie."""
        return next(iter(self.streams.values())).encoder.device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the arithmetic."""
        return next(iter(self.streams.values())).encoder.dtype

    @property
    def n_sums(self) -> int:
        """The length of one image's packed sums."""
        return sum(shape.numel() for shape in self._shapes_of_sums.values())

    @cached_property
    def _shapes_of_sums(self) -> dict[str, torch.Size]:
        return {name: stream.encoder.pool([]).shape[1:] for name, stream in self.pooling_streams.items()}

    def share_dictionaries(self) -> None:
        """Give each stream that takes another's sums that one's dictionary too, if it is fitted."""
        for name, first in self._sums_of.items():
            source = self.streams[first].encoder
            if name != first and source.is_fitted:
                self.streams[name].encoder.to(source.device).load_state_dict(source._tensors())

    def pooled_by(self, pool: Callable[[Stream], Tensor]) -> dict[str, Tensor]:
        """Each stream's sums. `pool` gives those of one, and is asked for none twice."""
        sums = {name: pool(stream) for name, stream in self.pooling_streams.items()}
        return {name: sums[first] for name, first in self._sums_of.items()}

    def pack(self, sums: Mapping[str, Tensor]) -> Tensor:
        """The flattened sums of the `pooling_streams` side by side, `(B, n_sums)`."""
        return _side_by_side([sums[name].flatten(1) for name in self.pooling_streams])

    def unpack(self, packed: Tensor) -> dict[str, Tensor]:
        """The reverse of `pack`."""
        shapes = self._shapes_of_sums
        parts = packed.split([shape.numel() for shape in shapes.values()], 1)
        sums = {name: part.unflatten(1, shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        return {name: sums[first] for name, first in self._sums_of.items()}

    def join(self, sums: Mapping[str, Tensor]) -> Tensor:
        """From each stream's sums to the codes, `(B, out_features)`."""
        codes = []
        for name, stream in self.streams.items():
            code = stream.encoder.normalize(sums[name])
            codes.append(code if self.shares[name] == 1 else math.sqrt(self.shares[name]) * code)
        return _side_by_side(codes)

    def forward(
        self, described: Mapping[str, Bags | Tensor], xy: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """The codes, from each extractor's `Bags`, or from its tokens and their positions."""
        xy = xy or {}
        return self.join(
            self.pooled_by(lambda each: each.pool(described[each.features], xy.get(each.features)))
        )

    def with_choices(self, variants: Sequence[int], shares: Sequence[float]) -> Self:
        """These streams, each with one of its `variants` and another share. A share of 0 leaves it out."""
        streams = {
            name: dataclasses.replace(stream, encoder=stream.variants()[variant], share=share)
            for (name, stream), variant, share in zip(self.streams.items(), variants, shares, strict=True)
            if share > 0
        }
        return type(self)(streams)


def _side_by_side(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
