"""How well two images match locally: by the tokens that are each other's nearest, and move together."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_REACH = 2


class TokenMatches(NamedTuple):
    """For each token of one image, `(..., N)`, its nearest in another."""

    nearest: Tensor
    strengths: Tensor
    """Their cosine if each is the other's nearest, and otherwise 0."""


def match_tokens(tokens: Tensor, others: Tensor) -> TokenMatches:
    """Match the tokens of each of P images, `(P, N, D)`, in each of its K others, `(P, K, N, D)`."""
    cosines = torch.bmm(others.flatten(1, 2), tokens.mT).unflatten(1, others.shape[1:3])
    best, nearest = cosines.max(2)
    is_mutual = cosines.amax(3).gather(2, nearest) == best
    return TokenMatches(nearest, best.clamp_(min=0) * is_mutual)


def agreement(matches: TokenMatches) -> Tensor:
    """The sum of the strengths, each times the root of how many of the 5 x 5 tokens around it move alike.

    Example:
        >>> in_place, scattered = torch.arange(256), 37 * torch.arange(256) % 256
        >>> agreement(TokenMatches(torch.stack([in_place, scattered]), torch.ones(2, 256))).round()
        tensor([1176.,  256.])
    """
    n_tokens = matches.nearest.shape[-1]
    side, window = math.isqrt(n_tokens), 2 * _REACH + 1
    nearest = matches.nearest.reshape(-1, n_tokens)
    places = torch.from_numpy(np.indices((side, side), np.int8).reshape(2, -1)).to(
        nearest.device, non_blocking=True
    )
    moves = (places[:, nearest] - places[:, None]).unflatten(2, (side, side))
    around = F.pad(moves, (_REACH,) * 4, value=4 * side).unfold(2, side, 1).unfold(3, side, 1)
    is_alike = (around - moves[:, :, None, None]).abs_().amax(0) <= 1
    support = is_alike.reshape(-1, window**2, n_tokens).sum(1, dtype=torch.float32)
    return (matches.strengths * support.sqrt_().view_as(matches.strengths)).sum(-1)
