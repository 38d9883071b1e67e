"""The encoders that the models of bags try, and the choice among them by validation.

Bags of a few instances do best with two to four dictionary entries, and a few bags with none. In bags of
thousands, what marks a class may be one instance in a hundred, which shows only if it has an entry nearly
to itself, or one in a thousand, which shows only by its distance from all. So larger dictionaries and
`Extremes` join the candidates as the instances allow.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from lasc_torch._support.seeds import seeded
from lasc_torch.dictionary.kmeans import SmallClustersWarning
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.centered_mean import CenteredMean
from lasc_torch.encoders.extremes import Extremes
from lasc_torch.encoders.fisher_vector import FisherVector
from lasc_torch.encoders.lasc import LASC
from lasc_torch.learning.splits import places_in_class
from lasc_torch.pipeline.bag_source import BagSource
from lasc_torch.svm.problems import Problems

Loss = Callable[[Tensor, Problems, Tensor | None], float]

_SUBSPACE_COUNTS = (4, 16, 64)
_GAUSSIAN_COUNTS = (2, 16)
_LEAST_INSTANCES_AN_ENTRY = 100
_INSTANCES_A_DIRECTION = 300
_MOST_EXTREMES_DIM = 16
_MOST_FULL_DIM = 256
_REDUCED_DIM = 64
_EM_STEPS = 5
_LEAST_LENGTH = 1e-4
_NORMALISATIONS = ({"power": 1.0, "block_norm": 1.0}, {"power": 0.5, "block_norm": 0.0})
# A dictionary learns a few bags by heart, which validation cannot see. That shows most in codes without
# block norms, which then rank new bags no better than by chance.
_LEAST_BAGS_FOR_ROOTS = 64

_MOST_VALIDATION_BAGS = 1000
_LEAST_VALIDATION_BAGS = 200
_MOST_VALIDATION_INSTANCES = 2**22


def default_encoder(dim: int, size: int = _SUBSPACE_COUNTS[0]) -> LASC:
    """The LASC candidate with `size` subspaces, unfitted."""
    # What tells classes apart is often a weak direction, so all are kept where that is affordable.
    subspace_dim = dim if dim <= _MOST_FULL_DIM else _REDUCED_DIM
    return LASC(dim, size, subspace_dim, k=min(3, size), whiten=False)


def encoder_without_labels(instances: Tensor, seed: int) -> Encoder:
    """The largest LASC candidate, fitted on `(N, D)` instances."""
    size = _sizes(_SUBSPACE_COUNTS, len(instances))[-1]
    return _fitted(default_encoder(instances.shape[1], size), instances, seed)


def choose_encoder(
    instances: Tensor,
    source: BagSource,
    problems: Problems,
    groups: Tensor | None,
    held_out_loss: Loss,
    seed: int,
    progress: bool,
) -> tuple[Encoder, dict[str, float]]:
    """Fit every candidate, and take the one whose codes best predict the labels of held-out bags.

    The validation bags are read once, for all candidates together.

    Args:
        instances: The sample that dictionaries are fitted on, `(N, D)`, on the scale of `source`.
        source: The training bags.
        problems: Their labels and weights.
        groups: A number for each bag. Those that share one are held out together.
        held_out_loss: Judges codes, given those two.
        seed: Seeds the dictionaries, and the choice of bags if there are very many.
        progress: Show a bar on standard error.

    Returns:
        The best encoder, fitted, and every candidate's held-out loss by name.
    """
    dictionaries = [_fitted(blank, instances, seed) for blank in _blank_encoders(*instances.shape)]
    rows = _validation_rows(source, problems, seed)
    source = source.select(rows.tolist())
    problems = problems.of_samples(rows)
    groups = None if groups is None else groups[rows]

    sums: list[list[Tensor]] = [[] for _ in dictionaries]
    for batch in source.counted("Trying encoders", progress):
        for batches, dictionary in zip(sums, dictionaries, strict=True):
            batches.append(dictionary.pool(batch.bags()))

    candidates: dict[str, Encoder] = {}
    losses: dict[str, float] = {}
    for dictionary, batches in zip(dictionaries, sums, strict=True):
        for settings, kept_sums in _variants(dictionary, torch.cat(batches)):
            name = _name(dictionary, settings)
            candidates[name] = dictionary.with_settings(**settings)
            losses[name] = held_out_loss(candidates[name].normalize(kept_sums), problems, groups)
    return candidates[min(losses, key=losses.__getitem__)], losses


def _blank_encoders(n_instances: int, dim: int) -> Iterator[Encoder]:
    for size in _sizes(_SUBSPACE_COUNTS, n_instances):
        yield default_encoder(dim, size)
    # These see the mean and the variance of every column by itself, however many there are.
    for size in _sizes(_GAUSSIAN_COUNTS, n_instances):
        yield FisherVector(dim, size, n_iter=_EM_STEPS)
    yield CenteredMean(dim)
    for size in _SUBSPACE_COUNTS:
        if dim > 1 and size * _LEAST_INSTANCES_AN_ENTRY <= n_instances:
            affordable = n_instances // (size * _INSTANCES_A_DIRECTION)
            yield Extremes(dim, size, max(1, min(dim // 4, affordable, _MOST_EXTREMES_DIM)))


def _sizes(rising: tuple[int, ...], n_instances: int) -> list[int]:
    smallest, *larger = rising
    affordable = [size for size in larger if size * _LEAST_INSTANCES_AN_ENTRY <= n_instances]
    return [min(smallest, n_instances), *affordable]


def _fitted(encoder: Encoder, instances: Tensor, seed: int) -> Encoder:
    # The user did not choose these sizes, and validation judges them.
    with warnings.catch_warnings(action="ignore", category=SmallClustersWarning):
        return encoder.to(instances.device).fit(instances, seed=seed, max_samples=len(instances))


def _variants(dictionary: Encoder, sums: Tensor) -> Iterator[tuple[dict[str, Any], Tensor]]:
    """The settings that need no new fit, each with its part of the sums `(bags, cells, M, orders, width)`."""
    match dictionary:
        case CenteredMean():
            for whiten in (False, True):
                # The SVM's costs and the ridges suit codes of about unit length.
                codes = dictionary.with_settings(whiten=whiten).normalize(sums)
                length = float(codes.square().sum(1).mean().sqrt().clamp(min=_LEAST_LENGTH))
                yield {"whiten": whiten, "scale": float(f"{1 / length:.3g}")}, sums
        case Extremes():
            yield {}, sums
        case _:
            for normalisation in _NORMALISATIONS[: 1 if len(sums) < _LEAST_BAGS_FOR_ROOTS else None]:
                if isinstance(dictionary, LASC):
                    yield {"orders": (1,), **normalisation}, sums[:, :, :, :1]
                    yield {"orders": (1, 2), **normalisation}, sums
                else:
                    yield normalisation, sums


def _name(dictionary: Encoder, settings: dict[str, Any]) -> str:
    shown = {"whiten": settings["whiten"]} if "scale" in settings else {"size": dictionary.size} | settings
    return f"{type(dictionary).__name__}({', '.join(f'{name}={value}' for name, value in shown.items())})"


def _validation_rows(source: BagSource, problems: Problems, seed: int) -> Tensor:
    """The bags that have a weight or, of very many or very long ones, a part that is even by class."""
    affordable = _MOST_VALIDATION_INSTANCES * len(source) // max(1, sum(source.lengths()))
    n_bags = min(_MOST_VALIDATION_BAGS, max(_LEAST_VALIDATION_BAGS, affordable))
    places, _ = places_in_class(problems.class_numbers, seeded(seed))
    order = places.argsort(stable=True)
    return order[problems.weights.any(0)[order]][:n_bags].sort().values
