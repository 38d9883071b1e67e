"""The ragged batch."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

Grids = tuple[tuple[int, int], ...]
"""The `(rows, columns)` of each map that one bag was made from, in order."""


class Bags:
    """A batch of bags of descriptors, each with its own number of rows.

    Three bags of 2, 0 and 3 descriptors are stored as

        values   a0 a1 c0 c1 c2
        offsets  0     2,2      5

    An integer index gives that bag's `(N_i, D)` descriptors, and so does iteration. A slice, a sequence of
    integers or a boolean mask gives `Bags`, with their positions, weights and grids. So do scikit-learn's
    splits.

    Args:
        values: All descriptors, bag after bag, `(N, D)`.
        offsets: `B + 1` integers from 0 to N; bag `i` is `values[offsets[i]:offsets[i + 1]]`.
        xy: Positions `(N, 2)` as `(x, y)` in [0, 1], y down, or `(N,)` along one axis. A pyramid needs them.
        weights: A factor on each descriptor's code, `(N,)`, such as attention or saliency.
        grids: For each bag, the `(rows, columns)` of the maps whose pixels it lists, map after map and row
            by row. `as_maps` needs them.

    Example:
        >>> bags = Bags.from_list([torch.zeros(5, 8), torch.zeros(2, 8)])
        >>> len(bags), bags.offsets.tolist(), bags[1].shape
        (2, [0, 5, 7], torch.Size([2, 8]))
    """

    def __init__(
        self,
        values: Tensor,
        offsets: Tensor | Sequence[int],
        xy: Tensor | None = None,
        weights: Tensor | None = None,
        *,
        grids: Sequence[Sequence[Sequence[int]]] | None = None,
    ) -> None:
        self.values = as_tensor(values, "values")
        if self.values.ndim != 2:
            raise ValueError(f"values must have shape (N, D); got {tuple(self.values.shape)}")
        n_rows = len(self.values)
        # Kept on the host, so that slicing a batch never waits for a GPU.
        self._bounds = _checked_bounds(offsets, n_rows)
        xy = None if xy is None else in_the_plane(as_tensor(xy, "xy"), (n_rows,))
        self.xy = self._checked_companion("xy", xy, (n_rows, 2))
        self.weights = self._checked_companion("weights", weights, (n_rows,))
        self.grids = None if grids is None else _checked_grids(grids, self.lengths)

    def _checked_companion(self, name: str, given: Tensor | None, shape: tuple[int, ...]) -> Tensor | None:
        if given is None:
            return None
        tensor = as_tensor(given, name)
        if tensor.shape != shape or tensor.device != self.values.device:
            raise ValueError(
                f"{name} must have shape {shape} and lie on {self.values.device}; "
                f"got {tuple(tensor.shape)} on {tensor.device}"
            )
        return tensor

    # Making a batch.

    @classmethod
    def from_list(
        cls,
        values: Sequence[Tensor],
        xy: Sequence[Tensor] | None = None,
        weights: Sequence[Tensor] | None = None,
    ) -> Bags:
        """Join single bags, given as tensors or NumPy arrays.

        Args:
            values: Each bag's descriptors, `(N_i, D)`.
            xy: Each bag's positions, `(N_i, 2)`.
            weights: Each bag's weights, `(N_i,)`.

        Returns:
            The batch.
        """
        return cls.cat(single_bags(values, xy, weights))

    @classmethod
    def from_maps(cls, maps: Tensor | Sequence[Tensor]) -> Bags:
        """Make a bag of each feature map's pixels, with their positions and their grid.

        Args:
            maps: `(B, D, H, W)`, or a list of `(D, H, W)` of any sizes.

        Returns:
            The batch.

        Example:
            >>> Bags.from_maps([torch.zeros(8, 2, 3), torch.zeros(8, 4, 4)]).grids
            (((2, 3),), ((4, 4),))
        """
        return cls.cat([_bag_of_pixels(as_tensor(each, f"map {place}")) for place, each in enumerate(maps)])

    @classmethod
    def from_nested(cls, nested: Tensor) -> Bags:
        """Take the bags of a nested tensor. A contiguous jagged one is not copied.

        Args:
            nested: `(B, N_i, D)`.

        Returns:
            The batch. Gradients flow through it to `nested`.

        Example:
            >>> nested = torch.nested.nested_tensor_from_jagged(torch.zeros(7, 8), torch.tensor([0, 5, 7]))
            >>> Bags.from_nested(nested).lengths
            [5, 2]
        """
        if not nested.is_nested or nested.ndim != 3:
            raise ValueError("expected a nested tensor of shape (B, N_i, D)")
        if nested.layout == torch.jagged and nested.is_contiguous():
            bounds = nested.offsets().tolist()  # type: ignore[attr-defined]
            values = nested.values()[bounds[0] : bounds[-1]]
            return cls(values, [bound - bounds[0] for bound in bounds])
        return cls.from_list(nested.unbind())

    @classmethod
    def cat(cls, parts: Sequence[Bags]) -> Bags:
        """Join batches end to end.

        Args:
            parts: At least one batch. All or none must have positions, and likewise weights.

        Returns:
            The batch. It has grids if all parts do.
        """
        if len(parts) == 0:
            raise ValueError("there are no bags to join; give at least one")
        if len(parts) == 1:
            return parts[0]
        widths = {part.values.shape[1] for part in parts}
        if len(widths) > 1:
            raise ValueError(f"all bags must have the same D; got {sorted(widths)}")
        lengths = [length for part in parts for length in part.lengths]
        grids = [of_a_bag for part in parts for of_a_bag in part.grids or ()]
        return cls(
            torch.cat([part.values for part in parts]),
            [0, *accumulate(lengths)],
            _joined("xy", [part.xy for part in parts]),
            _joined("weights", [part.weights for part in parts]),
            grids=grids if len(grids) == len(lengths) else None,
        )

    @classmethod
    def collate(cls, samples: Sequence[Any]) -> Any:
        """Batch the samples of a dataset: pass this as a `DataLoader`'s `collate_fn`.

        Args:
            samples: Each is a bag, a tuple that starts with one, or a dict that holds some. A bag is
                `(N_i, D)`, or a `Bags` of one.

        Returns:
            `Bags`, or a tuple or a dict of `Bags` and the other fields as torch collates them.

        Example:
            >>> bags, labels = Bags.collate([(torch.zeros(5, 8), 1), (torch.zeros(2, 8), 0)])
            >>> bags.lengths, labels
            ([5, 2], tensor([1, 0]))
        """
        if isinstance(samples, _Fetched):
            return samples.source[samples.places]
        if isinstance(samples[0], Mapping):
            fields = {key: [sample[key] for sample in samples] for key in samples[0]}
            return {
                key: cls.from_list(field) if _is_one_bag(field[0]) else default_collate(field)
                for key, field in fields.items()
            }
        if isinstance(samples[0], tuple | list):
            bags, *other_fields = zip(*samples, strict=True)
            return cls.from_list(bags), *(default_collate(list(field)) for field in other_fields)
        return cls.from_list(samples)

    # Its sizes.

    @cached_property
    def offsets(self) -> Tensor:
        """Where each bag starts and the last one ends, `(B + 1,)`, on the values' device."""
        return torch.tensor(self._bounds, device="cpu").to(self.values.device, non_blocking=True)

    @property
    def lengths(self) -> list[int]:
        """The number of descriptors in each bag."""
        return [stop - start for start, stop in pairwise(self._bounds)]

    @property
    def shape(self) -> tuple[int, None, int]:
        """`(B, None, D)`. It is what makes scikit-learn split a batch by indexing it."""
        return len(self), None, self.values.shape[1]

    def __len__(self) -> int:
        return len(self._bounds) - 1

    # The same bags, changed.

    def map(self, function: Callable[[Tensor], Tensor]) -> Bags:
        """Transform every descriptor.

        Args:
            function: A module or function from `(N, D)` to `(N, E)`.

        Returns:
            The same bags with the new descriptors.

        Example:
            >>> Bags.from_list([torch.zeros(5, 8)]).map(torch.nn.Linear(8, 3))
            Bags(1 bags, 5 descriptors of 3 dimensions, cpu)
        """
        values = function(self.values)
        if values.ndim != 2 or len(values) != len(self.values):
            raise ValueError(
                f"the function must give a row for each of the {len(self.values)} descriptors; "
                f"it gave shape {tuple(values.shape)}"
            )
        return self._with(values, lambda companion: companion.to(values.device))

    def to(self, *args: Any, **kwargs: Any) -> Bags:
        """Move or cast the batch.

        Args:
            *args: As for `Tensor.to`.
            **kwargs: As for `Tensor.to`.

        Returns:
            The same bags. Positions and weights move, but keep their dtype.
        """
        values = self.values.to(*args, **kwargs)
        non_blocking = kwargs.get("non_blocking", False)
        return self._with(values, lambda companion: companion.to(values.device, non_blocking=non_blocking))

    def pin_memory(self) -> Bags:
        """Copy the batch to pinned memory, as a `DataLoader` with `pin_memory=True` does.

        Returns:
            The same bags, ready for `to("cuda", non_blocking=True)`.
        """
        return self._with(self.values.pin_memory(), lambda companion: companion.pin_memory())

    def _with(self, values: Tensor, change: Callable[[Tensor], Tensor]) -> Bags:
        """These bags with other values, and with `change` applied to the positions and weights."""
        xy = None if self.xy is None else change(self.xy)
        weights = None if self.weights is None else change(self.weights)
        return Bags(values, self._bounds, xy, weights, grids=self.grids)

    def as_maps(self, per_descriptor: Tensor) -> list[list[Tensor]]:
        """Lay something that each descriptor has, such as a score, out on the grids.

        Args:
            per_descriptor: `(N, ...)`.

        Returns:
            For each bag, a `(rows, columns, ...)` view for each of its grids.

        Example:
            >>> Bags.from_maps(torch.zeros(1, 8, 2, 3)).as_maps(torch.arange(6))[0][0].tolist()
            [[0, 1, 2], [3, 4, 5]]
        """
        if self.grids is None:
            raise ValueError("these bags have no grids; make them with Bags.from_maps, or pass grids=")
        if len(per_descriptor) != len(self.values):
            raise ValueError(f"there are {len(self.values)} descriptors, but {len(per_descriptor)} values")
        sizes = [rows * columns for of_a_bag in self.grids for rows, columns in of_a_bag]
        flat_maps = iter(per_descriptor.split(sizes))
        return [[next(flat_maps).unflatten(0, grid) for grid in of_a_bag] for of_a_bag in self.grids]

    # Some of the bags.

    def __iter__(self) -> Iterator[Tensor]:
        return (self.values[start:stop] for start, stop in pairwise(self._bounds))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple) and len(index) == 2 and index[1] is Ellipsis:
            index = index[0]
        places = range(len(self))
        if isinstance(index, slice):
            chosen = places[index]
            return self._run(chosen.start, len(chosen)) if chosen.step == 1 else self._picked(chosen)
        picks = index.numpy(force=True) if isinstance(index, Tensor) else np.asarray(index)
        if picks.ndim == 0:
            place = places[picks.item()]
            return self.values[self._bounds[place] : self._bounds[place + 1]]
        if picks.dtype == bool:
            picks = np.arange(len(self))[picks]
        return self._picked(places[pick] for pick in picks.tolist())

    def __getitems__(self, places: list[int]) -> list[Tensor]:
        return _Fetched(self, places)

    def _picked(self, places: Iterable[int]) -> Bags:
        return Bags.cat([self._run(place, 1) for place in places] or [self._run(0, 0)])

    def _run(self, first: int, count: int) -> Bags:
        """`count` bags in a row, without copying."""
        bounds = self._bounds[first : first + count + 1]
        grids = None if self.grids is None else self.grids[first : first + count]
        return self._rows(slice(bounds[0], bounds[-1]), [bound - bounds[0] for bound in bounds], grids)

    def _rows(self, rows: slice, offsets: Sequence[int], grids: Sequence[Grids] | None = None) -> Bags:
        xy = None if self.xy is None else self.xy[rows]
        weights = None if self.weights is None else self.weights[rows]
        return Bags(self.values[rows], offsets, xy, weights, grids=grids)

    def __repr__(self) -> str:
        n_rows, dim = self.values.shape
        return f"Bags({len(self)} bags, {n_rows} descriptors of {dim} dimensions, {self.values.device})"


class _Fetched(list[Tensor]):
    """What a `DataLoader` takes from `Bags`: plain tensors, whose positions `collate` can find again."""

    def __init__(self, source: Bags, places: list[int]) -> None:
        super().__init__(source[place] for place in places)
        self.source = source
        self.places = places


def as_tensor(array: Any, name: str) -> Tensor:
    """A tensor as it is, and an array of numbers as a CPU tensor. `name` is what an error calls it."""
    if isinstance(array, Tensor):
        return array
    if array is None:
        raise TypeError(f"{name} is None; leave it out, or give an array with no rows for an empty bag")
    try:
        if isinstance(array, list | tuple):
            return torch.as_tensor(array, device="cpu")
        return shared_with(array)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be a tensor or an array of numbers; got {array!r:.60}") from error


def shared_with(array: Any) -> Tensor:
    """A CPU tensor that shares the array's memory where it can."""
    array = np.require(array, requirements="C")
    if array.flags.writeable:
        return torch.from_numpy(array)
    # torch warns of a read-only array, but nothing here writes to its input.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


def in_the_plane(xy: Tensor, *shapes: Sequence[int]) -> Tensor:
    """Positions along one axis, in one of these shapes, as both x and y. Others are left as they are."""
    for shape in shapes:
        if xy.shape in (tuple(shape), (*shape, 1)):
            return xy.reshape(*shape, 1).expand(*shape, 2)
    return xy


def _is_one_bag(field: Any) -> bool:
    return isinstance(field, Bags) or getattr(field, "ndim", None) == 2


def single_bags(
    values: Sequence[Any], xy: Sequence[Any] | None = None, weights: Sequence[Any] | None = None
) -> list[Bags]:
    """Each `(N_i, D)` tensor or array as a batch of one, without copying. A `Bags` of one stays as it is."""
    for name, companions in (("xy", xy), ("weights", weights)):
        if companions is not None and len(companions) != len(values):
            raise ValueError(f"{name} has {len(companions)} entries for {len(values)} bags")
    bags = []
    for place, given in enumerate(values):
        if isinstance(given, Bags):
            if len(given) != 1 or xy is not None or weights is not None:
                raise ValueError("a Bags in a list must hold one bag, and its own xy and weights")
            bags.append(given)
            continue
        rows = as_tensor(given, f"bag {place}")
        if rows.ndim != 2:
            raise ValueError(f"bag {place} must have shape (N, D); got {tuple(rows.shape)}")
        its_xy = None if xy is None else as_tensor(xy[place], f"xy of bag {place}")
        its_weights = None if weights is None else as_tensor(weights[place], f"weights of bag {place}")
        bags.append(Bags(rows, (0, len(rows)), its_xy, its_weights))
    return bags


def split_bag(bag: Bags, most_rows: int) -> list[Bags]:
    """A batch of one bag, cut into several of `most_rows` descriptors at most, without copying."""
    bounds = [*range(0, len(bag.values), most_rows), len(bag.values)]
    return [bag._rows(slice(start, stop), (0, stop - start)) for start, stop in pairwise(bounds)]


def _checked_bounds(offsets: Tensor | Sequence[int], n_rows: int) -> tuple[int, ...]:
    bounds = tuple(map(operator.index, offsets.tolist() if isinstance(offsets, Tensor) else offsets))
    if not bounds or bounds[0] != 0 or bounds[-1] != n_rows or list(bounds) != sorted(bounds):
        raise ValueError(f"offsets must rise from 0 to the number of descriptors, {n_rows}")
    return bounds


def _checked_grids(grids: Sequence[Sequence[Sequence[int]]], lengths: list[int]) -> tuple[Grids, ...]:
    checked = tuple(tuple((int(rows), int(columns)) for rows, columns in of_a_bag) for of_a_bag in grids)
    if [sum(rows * columns for rows, columns in of_a_bag) for of_a_bag in checked] != lengths:
        raise ValueError("each bag's grids must have as many pixels as it has descriptors")
    return checked


def _joined(name: str, tensors: list[Tensor | None]) -> Tensor | None:
    present = [tensor for tensor in tensors if tensor is not None]
    if not present:
        return None
    if len(present) < len(tensors):
        raise ValueError(f"only some bags have {name}; give them for all or for none")
    return torch.cat(present)


def _bag_of_pixels(feature_map: Tensor) -> Bags:
    if feature_map.ndim != 3:
        raise ValueError(f"a feature map must have shape (D, H, W); got {tuple(feature_map.shape)}")
    grid = feature_map.shape[1:]
    ys, xs = ((torch.arange(side, device=feature_map.device) + 0.5) / side for side in grid)
    xy = torch.cartesian_prod(ys, xs).flip(1)
    return Bags(feature_map.flatten(1).T, (0, len(xy)), xy, grids=[[grid]])
