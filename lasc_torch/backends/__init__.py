"""The registry, and the backends that enter themselves in it: a folder each, and a file for each op."""

from lasc_torch.backends import cpu, torch, triton

__all__ = ["cpu", "torch", "triton"]
