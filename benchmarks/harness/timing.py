"""What the benchmarks share: their inputs, and measures of time and memory."""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import torch
import torch.nn.functional as F
from sklearn.datasets import load_sample_image
from torch import Tensor, nn

import lasc_torch as lt
from lasc_torch.encoders.presets import PAPER_PYRAMID
from lasc_torch.features.augment import with_altered_copies
from lasc_torch.learning.metrics import half_interval
from lasc_torch.ops.search_subspaces import search_subspaces

T = TypeVar("T")
Row = dict[str, Any]


def columns_of(rows: list[Row]) -> list[str]:
    """The keys that a table shows. A dict in a row holds the figures behind it, and is only stored."""
    return list(dict.fromkeys(key for row in rows for key in row if not isinstance(row[key], dict)))


def rows_in_part(rows: list[Row], part: str | None) -> list[Row]:
    """A benchmark of several tables names each row's in the key `"part"`."""
    return [{key: row[key] for key in row if key != "part"} for row in rows if row.get("part") == part]


def with_interval(ours: list[float], theirs: list[float]) -> str:
    """The mean of paired differences, and half of Student's 95% interval for it."""
    differences = [a - b for a, b in zip(ours, theirs, strict=True)]
    return f"{statistics.fmean(differences):+.1f} ± {half_interval(differences):.1f}"


def _gray(image: Any, size: tuple[int, int]) -> Tensor:
    pixels = lt.load_image(image, None).float().mean(0)[None, None] / 255
    return F.interpolate(pixels, size, mode="bilinear", antialias=True)


@dataclass
class Setup:
    device: torch.device
    data: Path | None = None
    photo_file: Path | None = None
    quick: bool = False
    """Whether to run at a small size, which shows only that a benchmark works."""

    def amount(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    @property
    def runs(self) -> Path:
        """Where long work is kept, so that a benchmark that was stopped resumes."""
        return self.amount(Path("runs"), Path("runs/quick"))

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def n_entries(self) -> int:
        """The size of the paper's dictionaries."""
        return self.amount(256, 16)

    @cached_property
    def photo(self) -> Tensor:
        """`(1, 1, 375, 500)`. By default it is a part of scikit-learn's photo that has little sky."""
        photo = self.photo_file or load_sample_image("china.jpg")[157:, :360]
        return _gray(photo, self._photo_size).to(self.device)

    @cached_property
    def training_bags(self) -> lt.Bags:
        """Half a million descriptors of scikit-learn's two photos and altered copies of them."""
        photos = [
            _gray(load_sample_image(name), self._photo_size)[0].to(self.device)
            for name in ("china.jpg", "flower.jpg")
        ]
        return lt.DenseSIFT()(with_altered_copies(photos))

    @property
    def _photo_size(self) -> tuple[int, int]:
        return self.amount((375, 500), (90, 120))

    @cached_property
    def _fitted(self) -> lt.LASC:
        encoder = lt.LASC(128, self.n_entries, 64, pyramid=PAPER_PYRAMID).to(self.device)
        return encoder.fit(self.training_bags, max_samples=self.amount(150_000, 10_000), kmeans="torch")

    def lasc(self, **changes: Any) -> lt.LASC:
        """The paper's sizes: M = 256, p = 64, k = 3, eight cells."""
        return self._fitted.with_settings(**changes)


def timed(work: Callable[[], T]) -> tuple[T, float]:
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = time.perf_counter()
    result = work()
    wait()
    return result, time.perf_counter() - start


def race(rounds: int, **contenders: Callable[[], Any]) -> dict[str, float]:
    """Median seconds after a warm-up. Contenders take turns, so a slow spell hits them all."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            times[name].append(timed(work)[1])
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def training_step(layer: nn.Module, tokens: Tensor) -> None:
    torch.autograd.grad(layer(tokens).sum(), [tokens, *layer.parameters()])


def captured(step: Callable[[], object]) -> Callable[[], None]:
    """`step` as a CUDA graph's replay. The warm-up lets its kernels be checked."""
    side_stream = torch.cuda.Stream()
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side_stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def product_rate(setup: Setup, rounds: int = 5) -> float:
    """The operations a second that define a floor: the best of `torch.mm` and of our own product."""
    device = setup.device
    side = setup.amount(8192 if setup.on_gpu else 1536, 256)
    matrix, out = torch.randn(2, side, side, device=device)
    values = torch.randn(16 * side, 128, device=device)
    bases = torch.randn(8, 128, 128, device=device)
    products = [
        (lambda: torch.mm(matrix, matrix, out=out), 2 * side**3),
        (
            lambda: search_subspaces(values, values[:8], bases, values[0, :8], 1),
            2 * len(values) * bases.numel(),
        ),
    ]
    return max(operations / timed(work)[1] for _ in range(rounds) for work, operations in products)


def _with_peak(work: Callable[[], T]) -> tuple[T, int]:
    return work(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def in_new_process(work: Callable[[], T]) -> tuple[T, int]:
    """What `work` returns in a process of its own, and the most bytes of RAM that the process held."""
    # A spawned process would start from this one's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(_with_peak, work).result()


def peak_bytes(work: Callable[[], Any], device: torch.device) -> int:
    """The most memory that torch holds during `work`, beyond what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    # The profiler cannot see the large buffers that come from NumPy, so have torch allocate them.
    with (
        mock.patch("lasc_torch.backends.cpu.memory._HUGE", 2**62),
        torch.profiler.profile(profile_memory=True) as profile,
    ):
        work()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = torch.tensor([0] + [e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())])
    return int(changes.cumsum(0).max())
