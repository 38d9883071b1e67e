"""A backward pass that calls torch's own nodes in order. Torch's engine would ask the driver for streams."""

from collections import defaultdict
from graphlib import TopologicalSorter

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge

from testbed.emulated.rules import MixedDeviceError
from testbed.emulated.tensors import CUDA, CudaTensor


def run_backward(roots, grads, keep_graph, create_graph, inputs, allow_unreachable, accumulate_grad):
    """In place of `torch.autograd._engine_run_backward`, for graphs that lie on the card."""
    arrived = defaultdict(dict)

    def send(node, slot, grad):
        if not isinstance(grad, CudaTensor):
            raise MixedDeviceError(f"{node.name()} got a gradient on {grad.device}")
        wanted = node._input_metadata[slot]
        grad = grad.sum_to_size(wanted.shape).to(wanted.dtype)
        arrived[node][slot] = arrived[node][slot] + grad if slot in arrived[node] else grad

    input_edges = [get_gradient_edge(tensor) for tensor in inputs]
    with torch.set_grad_enabled(create_graph):
        for root, grad in zip(roots, grads, strict=True):
            send(*get_gradient_edge(root)[:2], grad)
        for node in _from_the_roots_down(list(arrived)):
            is_leaf = hasattr(node, "variable")
            if is_leaf and accumulate_grad and arrived[node]:
                _accumulate(node.variable, arrived[node][0])
            elif not is_leaf and arrived[node]:
                for (child, slot), grad in zip(node.next_functions, _call(node, arrived[node]), strict=False):
                    if child is not None and grad is not None:
                        send(child, slot, grad)
    return tuple(arrived[edge.node].get(edge.output_nr) for edge in input_edges)


def _from_the_roots_down(roots):
    children = {}
    while roots:
        node = roots.pop()
        if node not in children:
            children[node] = [child for child, _ in node.next_functions if child is not None]
            roots += children[node]
    return reversed(list(TopologicalSorter(children).static_order()))


def _call(node, grads_by_slot):
    grads = [grads_by_slot.get(slot) for slot in range(len(node._input_metadata))]
    if not isinstance(node, BackwardCFunction):
        return _as_tuple(node(*grads))
    # A function written in Python gets zeros for unused outputs, and gives a result for every argument.
    grads = [
        torch.zeros(wanted.shape, dtype=wanted.dtype or torch.float32, device=CUDA) if grad is None else grad
        for grad, wanted in zip(grads, node._input_metadata, strict=True)
    ]
    results = zip(_as_tuple(node.apply(*grads)), node.needs_input_grad, strict=False)
    needed = (grad for grad, is_needed in results if is_needed)
    return [None if child is None else next(needed) for child, _ in node.next_functions]


def _as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def _accumulate(leaf, grad):
    leaf.grad = grad.clone() if leaf.grad is None else leaf.grad.add_(grad)
