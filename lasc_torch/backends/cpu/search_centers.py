"""The k nearest centres, and the backward pass."""

import torch
from torch import Tensor

from lasc_torch.backends.cpu import native
from lasc_torch.backends.cpu.memory import empty


def search_centers(
    values: Tensor, centers: Tensor, scale: Tensor, k: int, with_log_total: bool, precision: str
) -> tuple[Tensor, Tensor, Tensor]:
    n_rows = len(values)
    found = empty(n_rows, k), empty(n_rows, k, dtype=torch.int64), empty(n_rows)
    native.run("search_centers", values, centers, float(scale), with_log_total, precision == "int8", *found)
    return found


def search_centers_backward(
    grad_distances: Tensor, values: Tensor, indices: Tensor, centers: Tensor
) -> tuple[Tensor, Tensor]:
    gradients = empty(*values.shape), empty(*centers.shape)
    native.run("search_centers_backward", grad_distances, values, indices, centers, *gradients)
    return gradients
