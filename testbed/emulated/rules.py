"""What CUDA refuses, and what makes the host wait for it."""

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from testbed.emulated.tensors import CudaTensor

_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot")
# These read a status back from the solver.
_SOLVERS = ("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_lstsq", "linalg_pinv")
_ALLOCATIONS = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view")


class MixedDeviceError(RuntimeError):
    pass


class CpuGeneratorError(RuntimeError):
    pass


class UnexpectedWaitError(RuntimeError):
    pass


def name_of(op):
    return op.overloadpacket.__name__


def is_product(op):
    return name_of(op).rstrip("_") in _PRODUCTS


def check(op, args, kwargs):
    """Raise where CUDA would, for an operator that runs on the card."""
    if name_of(op) in _INDEXING:
        # The indices alone may come from the host.
        args = (args[0], *args[2:])
    for argument in tree_leaves((args, kwargs)):
        if isinstance(argument, torch.Generator):
            raise CpuGeneratorError(f"{op} draws on cuda:0 from a CPU generator")
        if _is_on_host(argument) and (argument.ndim > 0 or _is_written(op, argument, args, kwargs)):
            raise MixedDeviceError(f"{op} got a CPU tensor of shape {tuple(argument.shape)} beside cuda:0")
    if is_product(op) and not args[0].is_floating_point():
        raise NotImplementedError(f"CUDA has no {op} for {args[0].dtype}")


def waits(op, args, kwargs):
    """Whether the host waits for the card in this operator. Copies between them are judged elsewhere."""
    name = name_of(op)
    if name in _INDEXING:
        indices = [index for index in args[1] if index is not None]
        has_mask = any(index.dtype == torch.bool for index in indices)
        is_a_masked_fill = name != "index" and len(indices) == 1 and _is_on_host(args[2])
        return any(map(_is_on_host, indices)) or (has_mask and not is_a_masked_fill)
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in _SOLVERS or bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}
    )


def launches(op):
    """Whether the operator gives the card work."""
    only_changes_shape = op.is_view or torch.Tag.inplace_view in op.tags
    return not only_changes_shape and name_of(op) not in (*_ALLOCATIONS, "_local_scalar_dense")


def _is_on_host(argument):
    return isinstance(argument, Tensor) and not isinstance(argument, CudaTensor) and not argument.is_meta


def _is_written(op, tensor, args, kwargs):
    return tensor is kwargs.get("out") or (name_of(op).endswith("_") and tensor is args[0])
