"""A tall matrix in blocks of rows, each on the device, in host memory or on disk, and an SVM's products."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch._support.files import replacing
from lasc_torch._support.resources import free_memory, require_memory
from lasc_torch.backends.devices import large_empty, row_products
from lasc_torch.ops.scatter import gram_matrix

SHARD_BYTES = 2**27


def shard_rows(width: int) -> int:
    """How many float32 rows of this width make one shard."""
    return max(1, SHARD_BYTES // (4 * width))


def write_shard(path: Path, rows: Tensor) -> Path:
    """Write rows as a `.npy` file, atomically, and return its path."""
    with replacing(path) as partial:
        np.save(partial, rows.numpy(force=True))
    return path


def regrouped(batches: Iterable[Tensor], size: int) -> Iterator[Tensor]:
    """The same rows in blocks of `size`. The last may be shorter.

    Example:
        >>> [block.tolist() for block in regrouped([torch.arange(3), torch.arange(3, 5)], 2)]
        [[0, 1], [2, 3], [4]]
    """
    block = None
    n_filled = 0
    for batch in batches:
        while len(batch):
            if block is None:
                block = large_empty(batch, size, *batch.shape[1:])
            n_taken = min(len(batch), size - n_filled)
            block[n_filled : n_filled + n_taken] = batch[:n_taken]
            batch = batch[n_taken:]
            n_filled += n_taken
            if n_filled == size:
                yield block
                block = None
                n_filled = 0
    if block is not None:
        yield block[:n_filled]


class Shards:
    """A matrix X whose blocks of rows come to the device one at a time, as they are needed.

    Args:
        blocks: Tensors, on `device` or in host memory, or the paths of float32 `.npy` files.
        device: Where the products are computed.
        finish: Makes a file's content into rows of the matrix. Tensors are rows already.

    Attributes:
        shape: `(rows, columns)` of the whole.
        spans: The rows that each block holds.

    Example:
        >>> rows = Shards([torch.ones(1, 3), torch.ones(2, 3)], torch.device("cpu"))
        >>> rows.shape, rows.scores(torch.ones(1, 3))
        ((3, 3), tensor([[3., 3., 3.]]))
    """

    def __init__(
        self,
        blocks: Sequence[Tensor | Path],
        device: torch.device,
        finish: Callable[[Tensor], Tensor] = lambda rows: rows,
    ) -> None:
        self.blocks = list(blocks)
        self.device = device
        self.finish = finish
        shapes = [_shape(block) for block in blocks]
        ends = accumulate((shape[0] for shape in shapes), initial=0)
        self.spans = [slice(start, stop) for start, stop in pairwise(ends)]
        # Rows may be shorter than what a file holds.
        width = shapes[0][1] if isinstance(blocks[0], Tensor) else self.block(0).shape[1]
        self.shape = (self.spans[-1].stop, width)
        self.dtype = blocks[0].dtype if isinstance(blocks[0], Tensor) else torch.float32

    def block(self, i: int) -> Tensor:
        """The rows of one block, on the device."""
        block = self.blocks[i]
        if isinstance(block, Tensor):
            # A copy to the host would have to be waited for, but one from pinned memory need not be.
            return block.to(self.device, non_blocking=block.is_pinned())
        return self.finish(torch.from_numpy(np.load(block)).to(self.device))

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.block, range(len(self.blocks)))

    def rows(self, is_wanted: Tensor) -> Tensor:
        """The rows where `is_wanted`, `(rows,)`, is true, in one block on the device."""
        parts = (block[is_wanted[span]] for span, block in zip(self.spans, self, strict=True))
        return next(regrouped(parts, int(is_wanted.sum())))

    def scores(self, weights: Tensor) -> Tensor:
        """`weights @ X^T`, from `(problems, columns)` to `(problems, rows)`."""
        parts = [weights @ block.T for block in self]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def combine(self, amounts: Tensor) -> Tensor:
        """`amounts @ X`, from `(problems, rows)` to `(problems, columns)`."""
        total = amounts.new_zeros(len(amounts), self.shape[1], dtype=self.dtype)
        for span, block in zip(self.spans, self, strict=True):
            total.addmm_(amounts[:, span].to(self.dtype), block)
        return total

    def gram(self) -> Tensor:
        """`X X^T`, `(rows, rows)`, in the rows' own dtype.

        Only one triangle is computed. Its rows of blocks are shared among the processes, and each
        process holds as many of its blocks as fit, so that every file is read few times.
        """
        n_rows, n_columns = self.shape
        size = n_rows**2 * self.dtype.itemsize
        require_memory("the Gram matrix", size, self.device, "use fewer training samples")
        if len(self.blocks) == 1:
            if distributed.n_processes() == 1 or n_rows == 1:
                return gram_matrix(self.block(0))
            return Shards(self.block(0).chunk(4 * distributed.n_processes()), self.device).gram()

        gram = torch.zeros(n_rows, n_rows, dtype=self.dtype, device=self.device)
        mine = distributed.my_share(range(len(self.blocks)))
        block_bytes = self.spans[0].stop * n_columns * self.dtype.itemsize
        n_held = max(1, free_memory(self.device) // (3 * block_bytes))
        for first in range(0, len(mine), n_held):
            self._fill_gram(gram, mine[first : first + n_held])
        return distributed.total(gram)

    def _fill_gram(self, gram: Tensor, block_numbers: Sequence[int]) -> None:
        """Fill in the products of these blocks with themselves and with all earlier blocks."""
        held = {i: self.block(i) for i in block_numbers}
        for j in range(max(held) + 1):
            other = held[j] if j in held else self.block(j)
            for i in held:
                if i < j:
                    continue
                tile = gram_matrix(other) if i == j else row_products(held[i], other)
                gram[self.spans[i], self.spans[j]] = tile
                gram[self.spans[j], self.spans[i]] = tile.T
            # Its memory is free before the next block is read.
            del other


def _shape(block: Tensor | Path) -> tuple[int, ...]:
    return tuple(block.shape if isinstance(block, Tensor) else np.load(block, mmap_mode="r").shape)
