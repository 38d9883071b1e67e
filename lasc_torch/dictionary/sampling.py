"""Even samples of descriptors, in bounded memory."""

from collections.abc import Iterable

import torch
from torch import Tensor

from lasc_torch._support.resources import require_memory
from lasc_torch.backends.devices import large_empty


class Reservoir:
    """Keeps every row of a stream with the same probability, and `capacity` rows at most."""

    def __init__(self, capacity: int, generator: torch.Generator) -> None:
        self.capacity = capacity
        self.generator = generator
        self.seen = 0
        self._kept = torch.empty(0, 0)

    @property
    def rows(self) -> Tensor:
        return self._kept[: self.seen]

    def extend(self, batches: Iterable[Tensor]) -> "Reservoir":
        for batch in batches:
            room = max(0, self.capacity - self.seen)
            self._append(batch[:room])
            self._replace(batch[room:])
        return self

    def _append(self, rows: Tensor) -> None:
        if len(rows) == 0:
            return
        needed = self.seen + len(rows)
        if needed > len(self._kept):
            # Sizes go up in steps of four that end on the capacity, so the last copy is a quarter.
            size = self.capacity
            while size // 4 >= needed:
                size //= 4
            remedy = "lower max_samples (--max-samples)"
            require_memory("the sample of descriptors", size * rows[0].nbytes, rows.device, remedy)
            grown = large_empty(rows, size, rows.shape[1])
            if self.seen:
                grown[: self.seen] = self.rows
            self._kept = grown
        self._kept[self.seen : needed] = rows
        self.seen = needed

    def _replace(self, rows: Tensor) -> None:
        if len(rows) == 0:
            return
        counts = torch.arange(self.seen + 1, self.seen + len(rows) + 1, device="cpu")
        draws = torch.rand(len(rows), generator=self.generator, dtype=torch.float64, device="cpu")
        slots = (draws * counts).long()
        taken = (slots < self.capacity).nonzero().squeeze(1)
        # Of the rows that draw one slot, the last stays.
        slots, which = slots[taken].unique(return_inverse=True)
        last = torch.zeros_like(slots).scatter_reduce_(0, which, taken, "amax")
        self._kept[slots.to(rows.device)] = rows[last.to(rows.device)]
        self.seen += len(rows)
