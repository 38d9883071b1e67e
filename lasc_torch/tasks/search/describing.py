"""What an index takes from an image: its code, its tokens, and a sketch of its light and dark."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch.encoders.base import Encoder
from lasc_torch.ops.resize import resize
from lasc_torch.pipeline.codes import encode
from lasc_torch.pipeline.image_source import ImageBatch, ImageSource
from lasc_torch.tasks.search.codec import TokenCodec
from lasc_torch.tasks.search.store import Records, Widths

SKETCH_SIDE = 8
SKETCH = slice(0, SKETCH_SIDE**2)
TOKENS = slice(SKETCH.stop, None)
"""The two parts of an image's details."""


class Coder(NamedTuple):
    """An index's dictionaries. One that was built before it kept tokens has no codec."""

    encoder: Encoder
    codec: TokenCodec | None

    @property
    def widths(self) -> Widths:
        """Those of the records."""
        return Widths(
            self.encoder.out_features, 0 if self.codec is None else SKETCH.stop + self.codec.n_bytes
        )

    def records(self, source: ImageSource, progress: bool) -> Iterator[Records]:
        """Batches of what is stored, on the host."""
        if self.codec is None:
            for codes in encode(self.encoder, source, progress):
                yield Records(codes.to("cpu", torch.float16), torch.empty(len(codes), 0, dtype=torch.uint8))
            return
        for batch, codes, tokens in self.described(source, progress):
            # A batch whose descriptors were kept comes without pixels.
            pixels = batch.pixels or [source.pictures.load(place).to(source.device) for place in batch.places]
            sketches = resize(pixels, SKETCH_SIDE, SKETCH_SIDE).mean(1).flatten(1).mul_(255).round_().byte()
            details = torch.cat([sketches, self.codec.pack(tokens)], 1)
            yield Records(codes.to("cpu", torch.float16), details.cpu())

    @torch.no_grad()
    def described(self, source: ImageSource, progress: bool) -> Iterator[tuple[ImageBatch, Tensor, Tensor]]:
        """Each batch with its float32 codes and its tokens, on the source's device."""
        assert self.codec is not None
        encoder, codec = self.encoder.to(source.device), self.codec.to(source.device)
        for batch in source.counted("Encoding", progress):
            assert isinstance(batch, ImageBatch)
            yield batch, encoder(batch.bags()).float(), codec.tokens(batch.bags())
