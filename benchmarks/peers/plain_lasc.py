"""LASC as one would write it for `torch.compile`."""

import torch
from torch import Tensor


def plain_sums(tokens: Tensor, centers: Tensor, bases: Tensor, scale: Tensor) -> Tensor:
    """From `(B, N, D)` to the sums of `w z` and `w z^2` over the three nearest subspaces, `(B, M, 2 p)`."""
    scores, winners = (2 * tokens @ centers.T - centers.square().sum(1)).topk(3)
    z = ((tokens[:, :, None] - centers[winners])[..., None] * bases[winners]).sum(3)
    terms = (scale * scores).softmax(2)[..., None] * torch.cat([z, z * z], 3)
    groups = winners + len(centers) * torch.arange(len(tokens), device=tokens.device)[:, None, None]
    sums = terms.new_zeros(len(tokens) * len(centers), terms.shape[3])
    return sums.index_add(0, groups.flatten(), terms.flatten(0, 2)).unflatten(0, (len(tokens), -1))
