"""What every feature extractor shares: images of any sizes in, `Bags` out."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from lasc_torch._support.seeds import random_rows
from lasc_torch._support.settings import settings_of
from lasc_torch.backends.devices import is_free_to_read
from lasc_torch.backends.packing import PackedImages
from lasc_torch.bags import Bags

Key = TypeVar("Key")
Images = Tensor | Sequence[Tensor]
"""A batch `(B, 1|3, H, W)`, or a list of `(1|3, H, W)` images of any sizes."""


def check_images(images: Images) -> None:
    """Refuse what is not a batch or a list of images in uint8 or in finite floats."""
    if isinstance(images, PackedImages):
        return
    if not isinstance(images, Tensor) and not all(isinstance(image, Tensor) for image in images):
        raise TypeError("images must be tensors; lt.load_image makes one from a path or an array")
    for batch in [images] if isinstance(images, Tensor) else (image[None] for image in images):
        if batch.ndim != 4 or batch.shape[1] not in (1, 3):
            raise ValueError(
                "images must have shape (B, 1 or 3, H, W), or be a list of (1 or 3, H, W) tensors; "
                f"got a batch of shape {tuple(batch.shape)}"
            )
        if batch.dtype == torch.uint8:
            continue
        if not batch.is_floating_point():
            raise ValueError(f"pixels must be uint8, or floats in [0, 1]; got {batch.dtype}")
        # Where this check would stall a GPU, such pixels give NaN descriptors instead.
        if is_free_to_read(batch) and not batch.sum(dtype=torch.float32).isfinite():
            raise ValueError("the images hold NaN or infinite pixels; replace those first")


class Features(nn.Module):
    """The base of all feature extractors: call one on images, and it gives a bag for each.

    An extractor of one's own sets `out_features`, writes `describe`, and keeps each argument of its
    constructor as an attribute of the same name.

    Attributes:
        out_features: The descriptors' dimension, D.

    Example:
        >>> class Colours(Features):
        ...     out_features = 3
        ...
        ...     def describe(self, images):
        ...         pixels = images.expand(-1, 3, -1, -1).flatten(2).mT
        ...         return pixels, torch.full((pixels.shape[1], 2), 0.5)
        >>> Colours()([torch.rand(3, 4, 5), torch.rand(1, 2, 2)]).lengths
        [20, 4]
    """

    out_features: int

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Describe images of one shape. This is the hook that a subclass writes.

        Args:
            images: Floats in [0, 1], `(B, 1|3, H, W)`.

        Returns:
            The descriptors `(B, N, D)`, and their positions `(N, 2)` as `(x, y)` in [0, 1].
        """
        raise NotImplementedError(f"{type(self).__name__} must write the method describe")

    def prepare(self, images: Tensor) -> Tensor:
        """A hook that comes before `describe`. Images that it brings to one shape are described together.

        Args:
            images: Floats in [0, 1], `(B, 1|3, H, W)`.

        Returns:
            The images to describe; by default the same.
        """
        return images

    def grids(self, height: int, width: int) -> list[tuple[int, int]] | None:
        """A hook that lets `Bags.as_maps` lay the descriptors out again.

        Args:
            height: That of the images that `describe` is given.
            width: That of the same images.

        Returns:
            The `(rows, columns)` of each map that `describe` lists row by row. By default None, for no maps.
        """
        return None

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments by name: `type(features)(**features.settings())` is a copy."""
        return settings_of(self)

    def forward(self, images: Images) -> Bags:
        """Describe each image.

        Args:
            images: `(B, 1|3, H, W)`, or a list of `(1|3, H, W)` of any sizes; uint8, or floats in [0, 1].

        Returns:
            A bag for each image, with positions.
        """
        check_images(images)
        if isinstance(images, Tensor):
            return self._bags(self.prepare(_as_floats(images)))
        if len(images) == 0:
            return Bags(torch.zeros(0, self.out_features), [0], torch.zeros(0, 2))
        groups = self._prepared_by_shape(images)
        bags = Bags.cat([self._bags(batch) for _, batch in groups])
        if len(groups) == 1:
            return bags
        described_order = [place for places, _ in groups for place in places]
        return bags[sorted(range(len(images)), key=described_order.__getitem__)]

    def sample(self, images: Images, quota: int, generator: torch.Generator) -> Tensor:
        """Draw descriptors to fit a dictionary on. An extractor that can skip the others overrides it.

        Args:
            images: As for `forward`.
            quota: The most descriptors to take from each image.
            generator: A CPU generator, which chooses them.

        Returns:
            The chosen descriptors, image after image, `(N, D)`.
        """
        return torch.cat([random_rows(bag, quota, generator) for bag in self(images)])

    def _prepared_by_shape(self, images: Sequence[Tensor]) -> list[tuple[list[int], Tensor]]:
        """For each shape that `prepare` gives, the images' places and their batch."""
        prepared = [self.prepare(_as_floats(image[None])) for image in images]
        groups = places_by_key(image.shape for image in prepared).values()
        return [(places, torch.cat([prepared[place] for place in places])) for places in groups]

    def _bags(self, images: Tensor) -> Bags:
        values, xy = self.describe(images)
        expected = (len(images), len(xy), self.out_features)
        if values.shape != expected or xy.shape[1:] != (2,):
            raise ValueError(
                f"describe must return descriptors (B, N, out_features) = {expected} and positions (N, 2); "
                f"got {tuple(values.shape)} and {tuple(xy.shape)}"
            )
        offsets = [place * len(xy) for place in range(len(images) + 1)]
        grids = self.grids(*images.shape[2:])
        return Bags(
            values.flatten(0, 1),
            offsets,
            xy.repeat(len(images), 1),
            grids=None if grids is None else [grids] * len(images),
        )

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.settings().items())


def places_by_key(keys: Iterable[Key]) -> dict[Key, list[int]]:
    """The places that have each key."""
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return places


def _as_floats(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images.float()
