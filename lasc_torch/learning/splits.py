"""Random splits that keep each class's share."""

import torch
from torch import Tensor


def places_in_class(classes: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Each sample's place in a shuffle of its class, and the size of that class."""
    shuffle = torch.randperm(len(classes), generator=generator, device="cpu").to(classes.device)
    order = shuffle[classes[shuffle].argsort(stable=True)]
    sizes = classes.bincount()
    return order.argsort() - (sizes.cumsum(0) - sizes)[classes], sizes[classes]


def share_of_each_class(classes: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """True for about `share` of each class: at least one sample, and never all of several."""
    places, sizes = places_in_class(classes, generator)
    return places < (sizes * share).round().minimum(sizes - 1).clamp(min=1)


def folds(classes: Tensor, n_folds: int, generator: torch.Generator) -> Tensor:
    return (places_in_class(classes, generator)[0] + classes) % n_folds
