"""The source for arrays and feature files."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lasc_torch.backends.devices import is_free_to_read
from lasc_torch.bags import Bags
from lasc_torch.data.features.feature_files import bag_shape, read_bag
from lasc_torch.data.images.image import is_path
from lasc_torch.encoders.streams import ONLY
from lasc_torch.learning.estimator import as_tensor
from lasc_torch.pipeline.sources import Batch, Source, batched


class BagSource(Source):
    """Bags that exist already. A file is read when its turn comes, and is not kept.

    Args:
        items: For each bag an `(N, D)` array or tensor, `Bags` of one, or the path of a feature file.
        device: Where the bags are put, in float32.
        transform: Applied to every `(N, D)` batch of descriptors, to standardise them for instance.

    Attributes:
        in_features: The descriptors' dimension, D.
    """

    def __init__(
        self, items: Sequence[Any], device: torch.device, transform: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        if len(items) == 0:
            raise ValueError("there are no bags; give at least one")
        super().__init__(len(items), device)
        self.transform = transform
        self._items: list[Any] = (
            [items[i : i + 1] for i in self.places] if isinstance(items, Bags) else list(items)
        )
        self._shapes = [self._shape(place) for place in self.places]
        self.in_features = self._shapes[0][1]
        for place, (_, width) in enumerate(self._shapes):
            if width != self.in_features:
                raise ValueError(
                    f"{self._name(place)} has {width} features and {self._name(0)} has "
                    f"{self.in_features}; all bags must have the same"
                )

    def transformed(self, transform: Callable[[Tensor], Tensor] | None) -> Self:
        """The same bags, with this `transform` in place of the present one."""
        other = copy.copy(self)
        other.transform = transform
        return other

    def lengths(self, extractor: str = ONLY) -> list[int]:
        return [self._shapes[place][0] for place in self.places]

    def batches(self) -> Iterator[Batch]:
        for joined in batched(map(self._read, self.places)):
            bags = joined.to(self.device)
            yield Batch(bags if self.transform is None else bags.map(self.transform))

    def _name(self, place: int) -> str:
        item = self._items[place]
        return str(item) if is_path(item) else f"bag {place}"

    def _shape(self, place: int) -> tuple[int, int]:
        item = self._items[place]
        if is_path(item):
            return bag_shape(item)
        if isinstance(item, Bags) and len(item) != 1:
            raise ValueError(f"item {place} holds {len(item)} bags; give Bags of one, or one Bags for all")
        shape = tuple(np.shape(item.values if isinstance(item, Bags) else item))
        if len(shape) != 2:
            raise ValueError(
                f"{self._name(place)} must be an (N, D) array or the path of one; "
                f"got a {type(item).__name__} of shape {shape}"
            )
        return shape

    def _read(self, place: int) -> Bags:
        item = self._items[place]
        if is_path(item):
            bag = read_bag(item)
        elif isinstance(item, Bags):
            bag = item.to(torch.float32)
        else:
            device = item.device if isinstance(item, Tensor) else torch.device("cpu")
            bag = Bags(as_tensor(item, device, torch.float32), (0, len(item)))
        if is_free_to_read(bag.values) and not bag.values.sum().isfinite():
            raise ValueError(f"{self._name(place)} holds NaN or infinite values; drop or fill those rows")
        return bag
