"""What every feature extractor shares: image batches of any sizes in, `Bags` out."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lasc_torch.bags import Bags


class Features(nn.Module):
    out_features: int
    """The descriptors' dimension, D."""

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments."""
        raise NotImplementedError

    def _describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Descriptors `(B, N, D)` and positions `(N, 2)` of float images `(B, 1|3, H, W)`."""
        raise NotImplementedError

    def forward(self, images: Tensor | Sequence[Tensor]) -> Bags:
        """Describe `(B, 1|3, H, W)` images, or a list of `(1|3, H, W)` images of any sizes.

        Pixels are uint8, or floats in [0, 1].
        """
        if isinstance(images, Tensor):
            return self._bags(self._prepare(images))
        if len(images) == 0:
            return Bags(torch.zeros(0, self.out_features), [0], torch.zeros(0, 2))
        if not all(isinstance(image, Tensor) for image in images):
            raise TypeError("images must be tensors; lt.load_image makes one from a path or an array")
        prepared = [self._prepare(image[None]) for image in images]
        alike = defaultdict(list)
        for i, image in enumerate(prepared):
            alike[image.shape].append(i)
        singles: dict[int, Bags] = {}
        for members in alike.values():
            bags = self._bags(torch.cat([prepared[i] for i in members]))
            if len(members) == len(images):
                return bags
            singles |= {i: bags[place : place + 1] for place, i in enumerate(members)}
        return Bags.cat([singles[i] for i in range(len(images))])

    def _prepare(self, images: Tensor) -> Tensor:
        """Check a batch and make it float. Batches of one shape after this are described together."""
        if images.ndim != 4 or images.shape[1] not in (1, 3):
            raise ValueError(
                "images must have shape (B, 1 or 3, H, W), or be a list of (1 or 3, H, W) tensors; "
                f"got a batch of shape {tuple(images.shape)}"
            )
        if images.dtype == torch.uint8:
            images = images / 255
        elif not images.is_floating_point():
            raise ValueError(f"pixels must be uint8, or floats in [0, 1]; got {images.dtype}")
        elif images.is_cpu and not images.sum(dtype=torch.float32).isfinite():
            # On a GPU this check would stall the queue, so there they give NaN descriptors.
            raise ValueError("the images hold NaN or infinite pixels; replace those first")
        return images.float()

    def _bags(self, images: Tensor) -> Bags:
        values, xy = self._describe(images)
        offsets = [i * len(xy) for i in range(len(images) + 1)]
        return Bags(values.flatten(0, 1), offsets, xy.repeat(len(images), 1))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
