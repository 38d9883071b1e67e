"""All that a card must show, in one run: every kernel is tested, and then timed beside its rivals.

It needs no data, network, compiled CPU kernels or faiss. A part that fails leaves a row that says so,
and the others go on. On a CPU the torch path runs alone, at small sizes, to show that the command works.
"""

import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

import lasc_torch as lt
from benchmarks.gpu.throughput import FULL, SMALL, Amounts, Throughput
from benchmarks.harness.timing import Row, Setup, training_step
from benchmarks.peers.heads import NetVLAD
from lasc_torch.backends.registry import BACKENDS
from lasc_torch.backends.triton.cases import IMAGE_OPS, Sizes, cases_of, converted
from lasc_torch.reports import diagnosis

# No part starts later than this, which leaves two minutes of the eight for the last one.
_LAST_START_SECONDS = 360


def _plain_sums(values: Tensor, centers: Tensor, bases: Tensor) -> Tensor:
    """LASC's search and pooling as one would write them for `torch.compile`, for one bag and one cell."""
    scores, winners = (2 * values @ centers.T - centers.square().sum(1)).topk(3)
    z = ((values[:, None] - centers[winners])[..., None] * bases[winners]).sum(2)
    terms = scores.softmax(1)[..., None] * torch.cat([z, z * z], 2)
    return terms.new_zeros(len(centers), terms.shape[2]).index_add(0, winners.flatten(), terms.flatten(0, 1))


def captured(step: Callable[[], object]) -> Callable[[], None]:
    """`step` as a CUDA graph's replay. The warm-up lets its kernels be checked and tuned."""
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


class Trial(Throughput):
    """The parts that only this benchmark has."""

    def __init__(self, device: torch.device, amounts: Amounts) -> None:
        super().__init__(device, amounts)
        self._on_gpu = device.type == "cuda"
        self._backends = ("triton", "torch") if self._on_gpu else ("torch",)
        # Tracing is what could fail for a trivial reason, and generating C++ for a CPU takes minutes.
        self._compile = partial(torch.compile, backend="inductor" if self._on_gpu else "aot_eager")

    def checks(self) -> Iterator[Row]:
        lines, _ = diagnosis.check(self.device)
        for name, verdict in lines.items():
            yield {"what": name, "verdict": verdict}

    def ops(self) -> Iterator[Row]:
        """Dense SIFT is timed from pixels to codes."""
        sizes = Sizes(
            n_rows=4096 * self.amounts.photos_in_a_batch, n_entries=self.amounts.n_subspaces, n_segments=64
        )
        for op in [op for op in BACKENDS["triton"].entries if op not in IMAGE_OPS]:
            arguments = converted(cases_of(op, sizes, "float32")[0], self.device)
            for backend in self._backends:
                work = partial(BACKENDS[backend].entries[op].function, *arguments)
                yield self.row(op, backend, work, sizes.n_rows, "descriptors")

    def layer(self) -> Iterator[Row]:
        for backend in self._backends:
            yield self._layer_row(backend, self._layer(backend))
        yield self._layer_row("NetVLAD", NetVLAD(384, 64).to(self.device))

    def compiled(self) -> Iterator[Row]:
        values = self.bags[0]
        work = partial(self._compile(_plain_sums), values, *self.encoder.frames())
        yield self.row("one photo's sums", "torch.compile of the formula", work, len(values), "descriptors")
        one_cell = self.encoder.with_settings(pyramid=((1, 1),))
        yield self.row(
            "one photo's sums", "auto", partial(one_cell.pool, [values]), len(values), "descriptors"
        )
        yield self._layer_row("auto, under torch.compile", self._compile(self._layer("auto")))

    def graphs(self) -> Iterator[Row]:
        if self._on_gpu:
            yield self._layer_row("triton, as a CUDA graph", self._layer("triton"), captured)
            yield self._layer_row("NetVLAD, as a CUDA graph", NetVLAD(384, 64).to(self.device), captured)

    def _tokens(self) -> Tensor:
        n_images = self.amounts.photos_in_a_batch // 2
        return torch.randn(n_images, 256, 384, generator=torch.Generator().manual_seed(0)).to(self.device)

    def _layer(self, backend: str) -> lt.LASC:
        blank = lt.LASC(384, self.amounts.n_subspaces // 4, 32, trainable=True, backend=backend)
        return blank.to(self.device).fit(self._tokens(), kmeans="torch")

    def _layer_row(self, path: str, layer: nn.Module, prepare: Callable = lambda step: step) -> Row:
        tokens = self._tokens().requires_grad_()
        work = prepare(partial(training_step, layer, tokens))
        return self.row(
            "the layer, forward and backward", path, work, len(tokens), "images", 8 * self.amounts.rounds
        )


def run(setup: Setup) -> Iterator[Row]:
    start = time.monotonic()
    trial = Trial(setup.device, FULL if setup.on_gpu and not setup.quick else SMALL)
    # A capture that fails can leave the stream unusable, so the graphs come last.
    parts = [
        trial.checks,
        trial.encoding,
        trial.pixels_to_codes,
        trial.ops,
        trial.layer,
        trial.files_to_codes,
        trial.compiled,
        trial.voc_sized_run,
        trial.graphs,
    ]
    for part in parts:
        if time.monotonic() - start > _LAST_START_SECONDS:
            yield {"what": part.__name__, "verdict": "not run: out of time"}
            continue
        try:
            yield from part()
        except Exception as failure:
            traceback.print_exc()
            yield {"what": part.__name__, "verdict": f"FAILED, {type(failure).__name__}"}
    yield {"what": "this whole run", "ms": 1e3 * (time.monotonic() - start)}
