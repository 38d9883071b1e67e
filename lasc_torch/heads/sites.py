"""Where LASC goes in a classifier, found by following one batch through it."""

from collections import Counter
from collections.abc import Mapping
from graphlib import TopologicalSorter
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lasc_torch.features.layers import listening, main_output

_MIDDLE = 0.5
# A class token, or padding, adds places without making the grid finer.
_FINER = 1.5


class Site(NamedTuple):
    """The two places at which LASC is joined to a network."""

    layer: str
    """The submodule whose output is encoded."""
    channel_axis: int
    dim: int
    classifier: str
    """The submodule that gets the code beside its own input."""


class _Call(NamedTuple):
    name: str
    module: nn.Module
    shape: torch.Size
    node: Any
    """What made its output, in autograd's graph."""
    depth: int
    """How many layers with weights have run."""

    @property
    def channel_axis(self) -> int:
        if len(self.shape) != 4:
            return -1
        # The map of a square image is square, which shows where the channels are.
        _, first, second, third = self.shape
        return -1 if first == second and second != third else 1

    @property
    def n_places(self) -> int:
        return self.shape[1:].numel() // self.shape[self.channel_axis]


def find_site(network: nn.Module, images: Tensor, layer: str | None) -> Site:
    """The network must be in evaluation mode, and no weight may need a gradient."""
    calls, logits = _follow(network, images)
    classifiers = [call for call in calls if _can_classify(call) and call.shape[1:2] == logits.shape[1:]]
    if not classifiers or getattr(network, "num_classes", None) == 0:
        raise ValueError(
            "the network must be a classifier, whose (B, classes) logits come from an nn.Linear or a 1 x 1 "
            "convolution; give it one for your classes first"
        )
    classifier = classifiers[-1]
    spatial = [
        call
        for call in takewhile(lambda call: call is not classifier, calls)
        if len(call.shape) in (3, 4) and call.shape[0] == len(images) and call.n_places > 1
    ]
    chosen = _default(spatial, logits, classifier.depth) if layer is None else _named(spatial, layer)
    return Site(chosen.name, chosen.channel_axis, chosen.shape[chosen.channel_axis], classifier.name)


def logits_of(output: Any) -> Any:
    """The logits, from what a classifier returns."""
    return output.get("logits") if isinstance(output, Mapping) else main_output(output)


def _can_classify(call: _Call) -> bool:
    if isinstance(call.module, nn.Conv2d):
        return call.module.kernel_size == (1, 1) and call.module.groups == 1
    return isinstance(call.module, nn.Linear) and len(call.shape) == 2


def _named(spatial: list[_Call], layer: str) -> _Call:
    for call in spatial:
        if call.name == layer:
            return call
    names = sorted((call.name for call in spatial), key=lambda name: name.count("."))
    raise ValueError(
        f"the network has no layer {layer!r} that runs once and gives a feature map or tokens; "
        f"some that do are {', '.join(names[:12])}"
    )


def _default(spatial: list[_Call], logits: Tensor, depth: int) -> _Call:
    """The end of the last stage but one or, in a network of one stage, its middle."""
    on_the_trunk = _trunk_nodes(logits.grad_fn)
    # Of the modules that give one tensor, the outermost has the name that people know. But to save memory,
    # timm calls the parts of a Sequential one by one.
    steps = {
        call.node: call
        for call in spatial
        if call.node in on_the_trunk and not isinstance(call.module, nn.Sequential)
    }
    trunk = list(steps.values())
    if not trunk:
        raise ValueError("the network has no feature map or tokens that all else follows from; name a layer=")
    finer = [call for call in trunk if call.n_places > _FINER * trunk[-1].n_places]
    if finer and finer[-1].depth >= _MIDDLE * depth:
        return finer[-1]
    return min(trunk, key=lambda call: abs(call.depth - _MIDDLE * depth))


def _trunk_nodes(last: Any) -> set[Any]:
    """The nodes of autograd's graph that no path goes around, as one does around a residual branch."""
    sources: dict[Any, list[Any]] = {}
    unseen = [] if last is None else [last]
    while unseen:
        node = unseen.pop()
        if node not in sources:
            sources[node] = [source for source, _ in node.next_functions if source is not None]
            unseen += sources[node]
    # Going back from the logits, a node is on the trunk if no other is still awaited when its turn comes.
    found = set()
    awaited: set[Any] = set()
    for node in reversed([*TopologicalSorter(sources).static_order()]):
        awaited.discard(node)
        if not awaited:
            found.add(node)
        awaited.update(sources[node])
    return found


def _follow(network: nn.Module, images: Tensor) -> tuple[list[_Call], Tensor]:
    """The submodules that run once and give a tensor, in the order in which they end, and the logits."""
    calls: list[_Call] = []
    modules = {name: module for name, module in network.named_modules() if name}

    def note(name: str, output: Any) -> None:
        module, output = modules[name], main_output(output)
        depth = (calls[-1].depth if calls else 0) + isinstance(getattr(module, "weight", None), Tensor)
        if isinstance(output, Tensor):
            calls.append(_Call(name, module, output.shape, output.grad_fn, depth))

    with listening(network, modules, note), torch.enable_grad():
        # A copy, as a network may change its input in place, which a leaf of the graph does not allow.
        logits = logits_of(network(images.detach().requires_grad_().clone()))
    counts = Counter(call.name for call in calls)
    once = [call for call in calls if counts[call.name] == 1]
    return once, logits if isinstance(logits, Tensor) else torch.empty(0)
