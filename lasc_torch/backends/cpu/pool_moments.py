"""LASC's pooling, and the backward pass."""

from torch import Tensor

from lasc_torch.backends.cpu import native
from lasc_torch.backends.cpu.memory import empty, empty_moments
from lasc_torch.backends.cpu.project import Gradients


def pool_moments(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    weights: Tensor,
    segments: Tensor,
    n_segments: int,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor]:
    sums = empty_moments(n_segments, len(bases), bases.shape[2])
    inputs = (values, indices, centers, bases, weights, segments, n_segments)
    native.run("pool_moments", *inputs, precision == "int8", sums)
    return sums


def pool_moments_backward(
    grads: list[Tensor],
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    weights: Tensor,
    segments: Tensor,
    to_values: bool,
    to_dictionary: bool,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    gradients = Gradients(values, bases, to_values, to_dictionary)
    grad_weights = empty(*weights.shape)
    inputs = (values, indices, centers, bases, weights, segments, len(grads[0]))
    native.run("pool_moments_backward", tuple(grads), *inputs, *gradients.to_fill, grad_weights)
    return *gradients.results, grad_weights
