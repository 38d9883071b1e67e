"""An emulated CUDA card: real numbers from the CPU, under CUDA's rules, with everything counted.

Torch's operators run on each tensor's hidden CPU twin. A Triton op runs its own Python, whose launches
are checked and counted, and takes its numbers from the CPU's backend. It does not emulate time, memory,
the order of streams or the kernels' arithmetic.
"""

import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)
from torch.utils._pytree import tree_leaves, tree_map_only

import lasc_torch
from lasc_torch.backends import triton
from lasc_torch.backends.registry import BACKENDS
from lasc_torch.backends.triton import self_check
from lasc_torch.backends.triton.launch import diverted
from testbed.emulated import rules
from testbed.emulated.runtime import stand_in_for_cuda
from testbed.emulated.tensors import CudaTensor, on_card, on_host
from testbed.machine_code import variant_of

_PACKAGE = Path(lasc_torch.__file__).parent
_ON_CUDA = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)


@dataclass
class Counts:
    """`waits` counts by the line of the package that waited, and `variants` are the kernels to compile."""

    kernels: Counter = field(default_factory=Counter)
    operators: Counter = field(default_factory=Counter)
    waits: Counter = field(default_factory=Counter)
    variants: set = field(default_factory=set)
    float64_products: int = 0
    copies: int = 0
    bytes_up: int = 0
    bytes_down: int = 0


class Graph:
    """Like a CUDA graph, it repeats the card's work on the same memory, and none of the host's."""

    def __init__(self):
        self.steps = []

    def replay(self):
        with _disable_current_modes():
            for work, results in self.steps:
                for old, new in zip(tree_leaves(results), tree_leaves(work()), strict=True):
                    if isinstance(old, Tensor) and old is not new:
                        old.copy_(new)


class Card(TorchDispatchMode):
    """The card, as the mode that sees every operator."""

    def __init__(self, chip=90, free_bytes=16 * 10**9):
        super().__init__()
        self.chip = chip
        self.free_bytes = free_bytes
        self.counts = Counts()
        self.graph = None
        self._may_wait = True

    def installed(self):
        """For a `with` block, outside which CUDA's operators fail."""
        stand_in_for_cuda(self)
        triton.BACKEND.is_trusted = lambda job: True
        triton.BACKEND.is_right_for = None
        self_check.toolchain_fault = lambda device: None
        for op, entry in triton.BACKEND.entries.items():
            entry.function = partial(
                self._run_triton_op, entry.function, BACKENDS["torch"].entries[op].function
            )
        return self

    @contextmanager
    def counting(self):
        outer, self.counts = self.counts, Counts()
        yield self.counts
        self.counts = outer

    @contextmanager
    def never_waiting(self):
        self._may_wait = False
        try:
            yield
        finally:
            self._may_wait = True

    @contextmanager
    def capturing(self):
        """Record a `Graph`. As in a real capture, nothing may wait, or copy from or to the host."""
        self.graph = Graph()
        try:
            with self.never_waiting():
                yield self.graph
        finally:
            self.graph = None

    def wait(self, cause):
        frames = [frame for frame in traceback.extract_stack() if frame.filename.startswith(str(_PACKAGE))]
        place = (
            f"{Path(frames[-1].filename).relative_to(_PACKAGE)}:{frames[-1].lineno}" if frames else "outside"
        )
        if not self._may_wait:
            raise rules.UnexpectedWaitError(f"{cause} waits for the card, at {place}")
        self.counts.waits[f"{cause} at {place}"] += 1

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = rules.name_of(op)
        if name in ("_pin_memory", "pin_memory"):
            return args[0].clone()
        if name == "is_pinned":
            return False
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        reads_the_card = any(isinstance(each, CudaTensor) for each in tree_leaves((args, kwargs)))
        targets = [each for each in (*args, kwargs.get("device")) if isinstance(each, torch.device)]
        if not reads_the_card and not any(target.type == "cuda" for target in targets):
            return op(*args, **kwargs)

        with self._watching():
            if op.namespace == "lasc_torch":
                return op.redispatch(_ON_CUDA, *args, **kwargs)
            if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"):
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

        ends_on_card = targets[0].type == "cuda" if targets else True
        if name == "copy_":
            self._note_copy(
                args[1], isinstance(args[0], CudaTensor), any(args[2:]) or kwargs.get("non_blocking")
            )
        elif name == "_to_copy":
            self._note_copy(args[0], ends_on_card, kwargs.get("non_blocking"))
        elif ends_on_card and not name.startswith("new_") and not name.endswith("_like"):
            self._note_operator(op, args, kwargs)
        elif ends_on_card:
            self._note_operator(op, (), kwargs)
        if targets and ends_on_card:
            kwargs["device"] = torch.device("cpu")
        return self._run_operator(op, args, kwargs, ends_on_card)

    @contextmanager
    def _watching(self):
        """Torch takes a mode off its stack while the mode runs. This sees what an operator is made of."""
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def _note_operator(self, op, args, kwargs):
        rules.check(op, args, kwargs)
        if rules.waits(op, args, kwargs):
            self.wait(rules.name_of(op))
        if rules.launches(op):
            self.counts.operators[rules.name_of(op)] += 1
        if rules.is_product(op) and args[0].dtype == torch.float64:
            self.counts.float64_products += 1

    def _note_copy(self, source, ends_on_card, non_blocking):
        if isinstance(source, CudaTensor) and ends_on_card:
            self.counts.operators["copy"] += 1
            return
        if source.numel() == 0:
            return
        if not non_blocking or self.graph is not None:
            self.wait("an upload" if ends_on_card else "a download")
        self.counts.copies += 1
        if ends_on_card:
            self.counts.bytes_up += source.nbytes
        else:
            self.counts.bytes_down += source.nbytes

    def _run_operator(self, op, args, kwargs, ends_on_card):
        work = partial(op, *on_host(args), **on_host(kwargs))
        results = work()
        if self.graph is not None and rules.launches(op):
            self.graph.steps.append((work, results))
        if not ends_on_card:
            return results
        if torch.Tag.inplace_view in op.tags:
            return return_and_correct_aliasing(op, args, kwargs, on_card(results))
        if not op._schema.is_mutable:
            return on_card(results)
        given = {id(on_host(each)): each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)}
        return tree_map_only(
            Tensor, lambda result: given[id(result)] if id(result) in given else CudaTensor(result), results
        )

    def _run_triton_op(self, launcher, twin, *arguments):
        with diverted(self.chip, self.note_launch):
            unwritten = launcher(*arguments)
        with _disable_current_modes():
            work = partial(twin, *on_host(arguments))
            for result, numbers in zip(tree_leaves(on_host(unwritten)), tree_leaves(work()), strict=True):
                result.copy_(numbers.view_as(result))
        if self.graph is not None:
            self.graph.steps.append((work, on_host(unwritten)))
        return unwritten

    def note_launch(self, launch):
        for argument in launch.arguments:
            if isinstance(argument, Tensor) and not isinstance(argument, CudaTensor):
                raise rules.MixedDeviceError(f"{launch.kernel.__name__} got a CPU tensor")
            if isinstance(argument, Tensor) and not argument.is_contiguous():
                raise ValueError(f"{launch.kernel.__name__} got a tensor that is not contiguous")
        self.counts.kernels[launch.kernel.__name__] += 1
        self.counts.variants.add(variant_of(launch))
