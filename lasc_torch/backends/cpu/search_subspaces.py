"""The k best subspaces."""

import torch
from torch import Tensor

from lasc_torch.backends.cpu import native
from lasc_torch.backends.cpu.memory import empty


def search_subspaces(
    values: Tensor,
    centers: Tensor,
    bases: Tensor,
    bias: Tensor | None,
    k: int,
    with_log_total: bool,
    precision: str,
) -> tuple[Tensor, Tensor]:
    found = empty(len(values), k, dtype=torch.int64), empty(len(values))
    native.run("search_subspaces", values, centers, bases, bias, with_log_total, *found)
    return found
