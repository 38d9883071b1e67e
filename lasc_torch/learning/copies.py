"""Exact copies among samples, which a validation must not take for independent evidence.

*Originals* give each sample the place of its first copy, so `a b a c` has the originals `0 1 0 3`.
"""

import hashlib
import math
from collections.abc import Hashable, Iterable

import torch
from torch import Tensor

from lasc_torch.learning.shards import Shards

_MOST_PROBED_ROWS = 128
_MOST_PROBED_REPEATS = 9
_LEAST_ODDS_OF_CHANCE = 1e-3


def originals_of(keys: Iterable[Hashable]) -> Tensor:
    """The originals, on the CPU, of samples that are copies where their keys are equal.

    Example:
        >>> originals_of("abac")
        tensor([0, 1, 0, 3])
    """
    firsts: dict[Hashable, int] = {}
    return torch.tensor([firsts.setdefault(key, place) for place, key in enumerate(keys)], device="cpu")


def is_original(originals: Tensor) -> Tensor:
    """True for each sample that no copy of comes earlier."""
    return originals == torch.arange(len(originals), device="cpu")


def originals_of_rows(rows: Shards) -> Tensor:
    """The originals of a matrix's rows, on the CPU.

    Rows of zeros are no copies of each other, and neither are those of a table whose columns have so few
    values that independent rows repeat.
    """
    checksums = torch.cat([block.contiguous().view(torch.int32).sum(1, dtype=torch.int32) for block in rows])
    _, numbers, counts = checksums.cpu().unique(return_inverse=True, return_counts=True)
    keys: list[Hashable] = list(range(len(numbers)))
    for number, span in enumerate(rows.spans):
        suspects = (counts[numbers[span]] > 1).nonzero()[:, 0]
        if len(suspects):
            for place, row in zip(suspects.tolist(), rows.block(number)[suspects].cpu().numpy(), strict=True):
                if row.any():
                    keys[span.start + place] = hashlib.sha256(row.tobytes()).digest()
    originals = originals_of(keys)
    if is_original(originals).all() or _repeat_by_chance(rows, originals):
        return torch.arange(len(keys), device="cpu")
    return originals


def _repeat_by_chance(rows: Shards, originals: Tensor) -> bool:
    """Whether columns that were drawn independently would give a typical repeated row again."""
    distinct, counts = originals.unique(return_counts=True)

    def some(places: Tensor, most: int) -> Tensor:
        is_wanted = torch.zeros_like(originals, dtype=torch.bool)
        return rows.rows(is_wanted.index_fill_(0, places[:: math.ceil(len(places) / most)], True))

    probe = some(distinct, _MOST_PROBED_ROWS)
    log_odds = [
        ((probe == row).sum(0).clamp(min=1) / len(probe)).log().sum()
        for row in some(distinct[counts > 1], _MOST_PROBED_REPEATS)
    ]
    return float(torch.stack(log_odds).median()) > math.log(_LEAST_ODDS_OF_CHANCE / len(distinct))
