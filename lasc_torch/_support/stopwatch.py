"""Time spent, by stage."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class Stopwatch:
    """Adds up the time of each `with watch("stage"):` block.

    On a GPU a block runs from when the card reaches its start to when the card reaches its end. Events
    in the stream mark both, so nothing waits for the card until `seconds` is read.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._seconds: dict[str, float] = defaultdict(float)
        self._unread: list[tuple[str, torch.cuda.Event, torch.cuda.Event]] = []

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        if self.device.type == "cuda":
            start_event = self._event()
            yield
            self._unread.append((stage, start_event, self._event()))
        else:
            start = time.perf_counter()
            yield
            self._seconds[stage] += time.perf_counter() - start

    @property
    def seconds(self) -> dict[str, float]:
        """The total of each stage so far."""
        for stage, start, end in self._unread:
            end.synchronize()
            self._seconds[stage] += start.elapsed_time(end) / 1000
        self._unread.clear()
        return self._seconds

    def _event(self) -> torch.cuda.Event:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.device))
        return event
