"""A tensor that claims to lie on `cuda:0`, and keeps its numbers in a CPU tensor."""

import torch
from torch.utils._pytree import tree_map_only

CUDA = torch.device("cuda", 0)


class CudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=CUDA
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        raise RuntimeError(f"{op} ran where the emulated card could not see it")

    # Torch refuses these for any subclass, so they are written out as they work on a real card.

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def data_ptr(self):
        return self.host.data_ptr()

    def record_stream(self, stream):
        pass

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = getattr(self, "_is_param", False)
        return memo.setdefault(id(self), copy)

    def __reduce_ex__(self, protocol):
        return _unpickled, (self.detach().cpu(), self.requires_grad, getattr(self, "_is_param", False))

    def __format__(self, specification):
        return format(self.detach().cpu(), specification)

    def __repr__(self):
        return f"{self.host!r} on {CUDA}"


def _unpickled(host, requires_grad, is_parameter):
    tensor = CudaTensor(host).requires_grad_(requires_grad)
    tensor._is_param = is_parameter
    return tensor


def on_host(tree):
    """`tree` with each emulated tensor's own numbers in its place. Nothing is copied."""
    return tree_map_only(CudaTensor, lambda tensor: tensor.host, tree)


def on_card(tree):
    return tree_map_only(torch.Tensor, CudaTensor, tree)
