"""Coordinates in the chosen subspaces, and the backward pass."""

from torch import Tensor

from lasc_torch.backends.cpu import native
from lasc_torch.backends.cpu.memory import empty


def project(values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, precision: str) -> Tensor:
    coordinates = empty(*indices.shape, bases.shape[2])
    native.run("project", values, indices, centers, bases, precision == "int8", coordinates)
    return coordinates


class Gradients:
    """Room for the gradients of the values, the centres and the bases."""

    def __init__(self, values: Tensor, bases: Tensor, to_values: bool, to_dictionary: bool) -> None:
        self.results = (
            empty(*(values.shape if to_values else (0,))),
            empty(*bases.shape[:2]),
            empty(*bases.shape),
        )
        is_wanted = (to_values, to_dictionary, to_dictionary)
        self.to_fill = [
            result if wanted else None for result, wanted in zip(self.results, is_wanted, strict=True)
        ]
        if not to_dictionary:
            for result in self.results[1:]:
                result.zero_()


def project_backward(
    grad: Tensor,
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    to_values: bool,
    to_dictionary: bool,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor]:
    gradients = Gradients(values, bases, to_values, to_dictionary)
    native.run("project_backward", grad, values, indices, centers, bases, *gradients.to_fill)
    return gradients.results
