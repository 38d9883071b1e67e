"""A tall matrix in blocks of rows, each in memory or on disk, and the products that an SVM needs."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch._support.files import replacing
from lasc_torch._support.resources import free_memory, require_memory

SHARD_BYTES = 2**27
_MOST_FLOAT64_GRAM = 8192
_GRAM_TILE_ROWS = 256


def shard_rows(width: int) -> int:
    return max(1, SHARD_BYTES // (4 * width))


def write_shard(path: Path, rows: Tensor) -> Path:
    with replacing(path) as partial:
        np.save(partial, rows.numpy(force=True))
    return path


def regrouped(batches: Iterable[Tensor], size: int) -> Iterator[Tensor]:
    """The same rows in blocks of `size`; the last may be shorter."""
    block, filled = None, 0
    for batch in batches:
        while len(batch):
            block = batch.new_empty(size, *batch.shape[1:]) if block is None else block
            taken, batch = batch[: size - filled], batch[size - filled :]
            block[filled : filled + len(taken)] = taken
            filled += len(taken)
            if filled == size:
                yield block
                block, filled = None, 0
    if block is not None:
        yield block[:filled]


class Shards:
    def __init__(
        self,
        blocks: Sequence[Tensor | Path],
        device: torch.device,
        finish: Callable[[Tensor], Tensor] = lambda rows: rows,
    ) -> None:
        """Files are `.npy`, in float32. `finish` makes a file's content into rows of the matrix."""
        self.blocks, self.device, self.finish = list(blocks), device, finish
        shapes = [(b if isinstance(b, Tensor) else np.load(b, mmap_mode="r")).shape for b in blocks]
        self.spans = [slice(*ends) for ends in pairwise([0, *accumulate(s[0] for s in shapes)])]
        self.shape = (self.spans[-1].stop, math.prod(shapes[0][1:]))
        self.dtype = blocks[0].dtype if isinstance(blocks[0], Tensor) else torch.float32

    def block(self, i: int) -> Tensor:
        if isinstance(block := self.blocks[i], Tensor):
            return block
        return self.finish(torch.from_numpy(np.load(block)).to(self.device))

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.block, range(len(self.blocks)))

    def scores(self, weights: Tensor) -> Tensor:
        """`weights @ X^T`."""
        parts = [weights @ block.T for block in self]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def combine(self, amounts: Tensor) -> Tensor:
        """`amounts @ X`."""
        total = amounts.new_zeros(len(amounts), self.shape[1], dtype=self.dtype)
        for span, block in zip(self.spans, self, strict=True):
            total.addmm_(amounts[:, span].to(self.dtype), block)
        return total

    def gram(self) -> Tensor:
        """`X X^T`: one triangle's tiles, shared among the processes, with each file read few times."""
        n = self.shape[0]
        dtype = torch.float64 if n <= _MOST_FLOAT64_GRAM else self.dtype
        require_memory("the Gram matrix", n * n * dtype.itemsize, self.device, "use fewer training samples")
        if len(self.blocks) == 1 and n > _GRAM_TILE_ROWS:
            rows = max(_GRAM_TILE_ROWS, n // 8)
            return Shards(self.block(0).split(rows), self.device).gram()
        gram = torch.zeros(n, n, dtype=dtype, device=self.device)
        mine = distributed.my_share(range(len(self.blocks)))
        n_held = max(1, free_memory(self.device) // (12 * self.spans[0].stop * self.shape[1]))
        for first in range(0, len(mine), n_held):
            held = {i: self.block(i) for i in mine[first : first + n_held]}
            for j in range(max(held) + 1):
                other = held[j] if j in held else self.block(j)
                for i in (i for i in held if i >= j):
                    tile = held[i] @ other.T
                    gram[self.spans[i], self.spans[j]], gram[self.spans[j], self.spans[i]] = (tile, tile.T)
                del other
            del held
        return distributed.total(gram)
