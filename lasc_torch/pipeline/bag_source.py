"""The source for arrays and feature files."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from lasc_torch.backends.devices import is_free_to_read
from lasc_torch.bags import Bags
from lasc_torch.data.faults import InputsError
from lasc_torch.data.features.feature_files import bag_columns, bag_shape, read_bag
from lasc_torch.data.images.image import is_path
from lasc_torch.encoders.streams import ONLY
from lasc_torch.learning.columns import column_names, column_order
from lasc_torch.learning.copies import originals_of_rows
from lasc_torch.learning.estimator import as_tensor
from lasc_torch.learning.shards import Shards
from lasc_torch.pipeline.sources import Batch, Source, batched

_FAULTS = (ValueError, TypeError, OSError)


class BagSource(Source):
    """Bags that exist already. A file is read when its turn comes, and is not kept.

    The first bad bag that is met raises an `InputsError`, which names all.

    Args:
        items: For each bag an `(N, D)` array or tensor, `Bags` of one, or the path of a feature file.
        device: Where the bags are put, in float32.
        in_features: The dimension that a model takes. By default, that of most bags.
        columns: The order that named columns are put in. By default, that of the first bag with names.
        takes_empty: Whether a bag may have no rows.

    Attributes:
        in_features: The descriptors' dimension, D.
        columns: Their names, or None.
        transform: Applied to every `(N, D)` batch of descriptors, to standardise them for instance.
    """

    def __init__(
        self,
        items: Sequence[Any] | Bags,
        device: torch.device,
        in_features: int | None = None,
        columns: Sequence[str] | None = None,
        takes_empty: bool = True,
    ) -> None:
        if len(items) == 0:
            raise ValueError("there are no bags; give at least one")
        super().__init__(len(items), device)
        self.transform: Callable[[Tensor], Tensor] | None = None
        self._items: list[Any] = (
            [items[i : i + 1] for i in self.places] if isinstance(items, Bags) else list(items)
        )
        self.columns = columns
        self._orders: dict[int, list[int] | None] = {}
        self._shapes: dict[int, tuple[int, int]] = {}
        faults = {}
        for place in self.places:
            try:
                self._match_columns(place)
                self._shapes[place] = self._shape(place)
            except _FAULTS as error:
                faults[place] = str(error)
        widths = Counter(width for _, width in self._shapes.values())
        self.in_features = in_features or max(widths, key=widths.__getitem__, default=0)
        others = "the model takes" if in_features else "the other bags have"
        for place, (_, width) in self._shapes.items():
            if width != self.in_features:
                faults[place] = f"{self._name(place)} has {width} features but {others} {self.in_features}"
        if not takes_empty:
            faults |= self.blanks()
        if faults:
            self._refuse(faults)

    def transformed(self, transform: Callable[[Tensor], Tensor] | None) -> Self:
        """The same bags, with this `transform` in place of the present one."""
        other = copy.copy(self)
        other.transform = transform
        return other

    def lengths(self, extractor: str = ONLY) -> list[int]:
        return [self._shapes[place][0] for place in self.places]

    def batches(self) -> Iterator[Batch]:
        for joined in batched(self._each_bag()):
            bags = joined.to(self.device)
            yield Batch(bags if self.transform is None else bags.map(self.transform))

    def blanks(self) -> dict[int, str]:
        """For the row of each empty bag, a message with its name."""
        places = ((row, place) for row, place in enumerate(self.places) if place in self._shapes)
        return {
            row: f"{self._name(place)} is empty, and holds no instances to go by"
            for row, place in places
            if not self._shapes[place][0]
        }

    def originals(self) -> Tensor:
        """Read every bag, and find the first with the same instances as each, in whatever order."""
        checksums = [_checksums(bag.values).to(self.device) for bag in self._each_bag()]
        return originals_of_rows(Shards([torch.stack(checksums)], self.device))

    def _each_bag(self) -> Iterator[Bags]:
        for place in self.places:
            try:
                yield self._read(place)
            except _FAULTS as error:
                self._refuse({place: str(error)})

    def _refuse(self, known: Mapping[int, str]) -> NoReturn:
        faults = dict(known)
        for place in self._shapes.keys() - faults.keys():
            try:
                self._read(place)
            except _FAULTS as error:
                faults[place] = str(error)
        remedy = "A bag is (instances, features). Mend these, or leave them out (--skip-unreadable)."
        raise InputsError.among(self._items, dict(sorted(faults.items())), remedy) from None

    def _name(self, place: int) -> str:
        item = self._items[place]
        return str(item) if is_path(item) else f"bag {place}"

    def _match_columns(self, place: int) -> None:
        item = self._items[place]
        names = bag_columns(item) if is_path(item) else column_names(item)
        if self.columns is None:
            self.columns = names
        self._orders[place] = column_order(names, self.columns, self._name(place))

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
        order = self._orders[place]
        return bag if order is None else bag.map(lambda values: values[:, order])


def _checksums(instances: Tensor) -> Tensor:
    """Sums of the bits by column, and one that ties the columns together. Integers add up in any order."""
    bits = instances.detach().view(torch.int32)
    return torch.cat([bits.sum(0), bits.sum(1).square().sum()[None]])
