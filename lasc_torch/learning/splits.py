"""Random splits that keep each class's share. Classes are given as numbers from 0, `(samples,)`."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from lasc_torch.learning.estimator import Array, as_numpy


def places_in_class(classes: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Each sample's place in a shuffle of its class, and the size of that class."""
    shuffle = torch.randperm(len(classes), generator=generator, device="cpu").to(classes.device)
    by_class = shuffle[classes[shuffle].argsort(stable=True)]
    sizes = classes.bincount()
    starts = sizes.cumsum(0) - sizes
    return by_class.argsort() - starts[classes], sizes[classes]


def share_of_each_class(
    classes: Tensor, share: float, generator: torch.Generator, groups: Tensor | None = None
) -> Tensor:
    """True for about `share` of each class: at least one sample, and never all of several.

    With `groups`, a number from 0 for each sample, whole groups are taken, each as of its highest class.
    """
    if groups is not None:
        groups = groups.to(classes.device)
        of_groups = classes.new_zeros(int(groups.max()) + 1).scatter_reduce_(0, groups, classes, "amax")
        return share_of_each_class(of_groups, share, generator)[groups]
    places, sizes = places_in_class(classes, generator)
    quotas = (sizes * share).round().minimum(sizes - 1).clamp(min=1)
    return places < quotas


def folds(
    classes: Tensor,
    n_folds: int,
    generator: torch.Generator,
    groups: Array = None,
    originals: Tensor | None = None,
) -> Tensor:
    """Deal the samples to folds, each with about the same share of every class.

    Args:
        classes: Each sample's class, `(samples,)`.
        n_folds: How many folds. Fewer groups than that get one each.
        generator: A CPU generator, which shuffles the samples.
        groups: A name or number for each sample. Samples that share one go to the same fold.
        originals: Each sample's first copy. Copies are dealt as one sample.

    Returns:
        Each sample's fold, `(samples,)`.

    Example:
        >>> classes = torch.tensor([0, 1, 0, 1])
        >>> fold = folds(classes, 2, torch.Generator(), groups=["ann", "ann", "bo", "bo"])
        >>> bool(fold[0] == fold[1] != fold[2] == fold[3])
        True
    """
    if originals is None:
        originals = torch.arange(len(classes), device="cpu")
    distinct, copy_of = originals.unique(return_inverse=True)
    classes = classes[distinct]
    if groups is not None:
        seed = int(torch.randint(2**31, (), generator=generator, device="cpu"))
        numbers = group_numbers(groups, len(originals), originals)[distinct].numpy()
        fold = group_folds(as_numpy(classes), numbers, min(n_folds, int(numbers.max()) + 1), seed)
        return torch.from_numpy(fold)[copy_of].to(classes.device)
    places, _ = places_in_class(classes, generator)
    # Each class starts at another fold, so that the first folds do not get every remainder.
    return ((places + classes) % n_folds)[copy_of]


def group_numbers(groups: Array, n_samples: int, originals: Tensor | None = None) -> Tensor:
    """From a name for each sample to a number from 0, on the CPU. Groups that share a copy become one."""
    names = np.asarray(as_numpy(groups)).astype(str)
    if names.shape != (n_samples,):
        raise ValueError(f"groups has shape {names.shape} for {n_samples} samples; give one group for each")
    numbers = joined_groups(names, originals)
    if not numbers.any():
        raise ValueError(
            "all samples are in one group, or in groups that hold copies of each other's, so none can be "
            "held out; give two groups that share nothing, or no groups (--group-column none)"
        )
    return torch.from_numpy(numbers)


def joined_groups(names: Array, originals: Tensor | None) -> NDArray[np.int64]:
    """What `group_numbers` gives, with no checks."""
    distinct, numbers = np.unique(names, return_inverse=True)
    if originals is None:
        return numbers
    links = sparse.coo_array(
        (np.ones(len(numbers)), (numbers, numbers[originals.numpy()])), [len(distinct)] * 2
    )
    return sparse.csgraph.connected_components(links, directed=False)[1][numbers].astype(np.int64)


def group_folds(classes: NDArray[Any], groups: NDArray[Any], n_folds: int, seed: int) -> NDArray[np.int64]:
    """Each sample's fold, where whole groups are dealt so that every class is spread as evenly as can be."""
    from sklearn.model_selection import StratifiedGroupKFold

    # The splitter objects to a class with fewer samples than folds. Repeating all alike changes no share.
    repeated = classes.repeat(n_folds)
    splitter = StratifiedGroupKFold(n_folds, shuffle=True, random_state=seed % 2**32)
    fold = np.empty(len(classes), np.int64)
    for number, (_, rows) in enumerate(splitter.split(repeated, repeated, groups.repeat(n_folds))):
        fold[rows // n_folds] = number
    return fold
