"""Random splits that keep each class's share. Classes are given as numbers from 0, `(samples,)`."""

import numpy as np
import torch
from torch import Tensor

from lasc_torch.learning.estimator import Array, as_numpy


def places_in_class(classes: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Each sample's place in a shuffle of its class, and the size of that class."""
    shuffle = torch.randperm(len(classes), generator=generator, device="cpu").to(classes.device)
    by_class = shuffle[classes[shuffle].argsort(stable=True)]
    sizes = classes.bincount()
    starts = sizes.cumsum(0) - sizes
    return by_class.argsort() - starts[classes], sizes[classes]


def share_of_each_class(classes: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """True for about `share` of each class: at least one sample, and never all of several."""
    places, sizes = places_in_class(classes, generator)
    quotas = (sizes * share).round().minimum(sizes - 1).clamp(min=1)
    return places < quotas


def folds(classes: Tensor, n_folds: int, generator: torch.Generator, groups: Array = None) -> Tensor:
    """Deal the samples to folds, each with about the same share of every class.

    Args:
        classes: Each sample's class, `(samples,)`.
        n_folds: How many folds.
        generator: A CPU generator, which shuffles the samples.
        groups: A name or number for each sample. Samples that share one go to the same fold.

    Returns:
        Each sample's fold, `(samples,)`.

    Example:
        >>> classes = torch.tensor([0, 1, 0, 1])
        >>> fold = folds(classes, 2, torch.Generator(), groups=["ann", "ann", "bo", "bo"])
        >>> bool(fold[0] == fold[1] != fold[2] == fold[3])
        True
    """
    if groups is not None:
        group_of_sample = group_numbers(groups, len(classes))
        fold_of_group = _deal_groups(classes.cpu(), group_of_sample, n_folds, generator)
        return fold_of_group[group_of_sample].to(classes.device)
    places, _ = places_in_class(classes, generator)
    # Each class starts at another fold, so that the first folds do not get every remainder.
    return (places + classes) % n_folds


def group_numbers(groups: Array, n_samples: int) -> Tensor:
    """From a name for each sample to a number from 0, on the CPU."""
    names = np.asarray(as_numpy(groups)).astype(str)
    if names.shape != (n_samples,):
        raise ValueError(f"groups has shape {names.shape} for {n_samples} samples; give one group for each")
    distinct, numbers = np.unique(names, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError("all samples are in one group, so none can be held out; give at least two groups")
    return torch.from_numpy(numbers)


def _deal_groups(classes: Tensor, groups: Tensor, n_folds: int, generator: torch.Generator) -> Tensor:
    """Each group's fold. The largest go first, each to the fold that holds least of its classes."""
    n_groups = int(groups.max()) + 1
    if n_groups < n_folds:
        raise ValueError(f"{n_groups} groups cannot fill {n_folds} folds; ask for at most {n_groups}")
    counts = np.zeros((n_groups, int(classes.max()) + 1))
    np.add.at(counts, (groups.numpy(), classes.numpy()), 1)
    shares = counts / counts.sum(0).clip(min=1)
    shuffle = torch.randperm(n_groups, generator=generator, device="cpu").numpy()
    largest_first = shuffle[np.argsort(-counts.sum(1)[shuffle], kind="stable")]

    held = np.zeros((n_folds, counts.shape[1]))
    fold_of_group = np.empty(n_groups, np.int64)
    for group in largest_first:
        overlap = held @ shares[group]
        # Among folds that overlap equally, the emptiest.
        fold = np.lexsort((held.sum(1), overlap))[0]
        held[fold] += shares[group]
        fold_of_group[group] = fold
    return torch.from_numpy(fold_of_group)
