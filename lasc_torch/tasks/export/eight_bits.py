"""The network within an ONNX graph, in 8 bits. All else stays in float32.

Weights keep to 7 bits, as AVX2 sums two products in 16. Rounded one by one they would shift every descriptor
alike, and double a detector's scores. So each weight's error is handed on to the weights that are not rounded
yet, as far as the sample images let those make up for it (Frantar et al., GPTQ, 2023).
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from onnxruntime import quantization
from torch import Tensor

_LARGEST_WEIGHT = 64
_DAMPING = 1e-3
_MOST_ROWS_OF_AN_IMAGE = 1024
_BETWEEN_CONVOLUTIONS = ("Conv", "Add", "Relu", "Clip", "MaxPool")
# What the exporter calls a `Backbone`'s parameters, in a weight's name or in its note on a node.
_OF_A_NETWORK = re.compile(r"features[._][\w.]*?model[._]")
_LAYOUT_MEAN = "scoring.layout.mean"


def network_layers(model: onnx.ModelProto) -> list[str]:
    """The names of the nodes to round: a network's linear layers or, if it has none, its convolutions."""
    constants = {each.name: each for each in model.graph.initializer}
    layers = [
        node
        for node in model.graph.node
        if node.op_type in ("MatMul", "Conv") and node.input[1] in constants
        if _OF_A_NETWORK.search(" ".join([node.input[1], *(note.value for note in node.metadata_props)]))
    ]
    linear = [node for node in layers if len(constants[node.input[1]].dims) == 2]
    return [node.name for node in linear or layers]


def write_in_8_bits(model: onnx.ModelProto, names: list[str], images: Tensor, path: Path) -> None:
    """Write `model` with these `network_layers` rounded for `images`, `(N, 3, H, W)`. It changes `model`."""
    if not any(each.name == _LAYOUT_MEAN for each in model.graph.initializer):
        _quantize(model, names, images, path)
        return
    # Rounding shifts a plain place alike in every image, which a detector's layout would take for a fault.
    exact = _mean_cells(model, images)
    _quantize(model, names, images, path)
    rounded = onnx.load(path, "protobuf")
    shift = _mean_cells(rounded, images) - exact
    [mean] = (each for each in rounded.graph.initializer if each.name == _LAYOUT_MEAN)
    mean.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(mean) + shift.numpy(), mean.name))
    onnx.save(rounded, path, "protobuf")


def _mean_cells(model: onnx.ModelProto, images: Tensor) -> Tensor:
    """What a detector's layout is given, on average over the images."""
    [node] = (each for each in model.graph.node if _LAYOUT_MEAN in each.input)
    return torch.cat([inputs[node.input[0]] for inputs in _layer_inputs(model, [node], images)]).mean(0)


def _quantize(model: onnx.ModelProto, names: list[str], images: Tensor, path: Path) -> None:
    layers = [node for node in model.graph.node if node.name in names]
    _round_weights(model, layers, images)
    options = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}
    if layers[0].op_type == "MatMul":
        # A transformer's few large activations move from image to image, so their range is found at run time.
        quantization.quantize_dynamic(model, path, ["MatMul"], nodes_to_quantize=names, **options)
        return
    quantization.quantize_static(
        model,
        path,
        _Samples(images),
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=list(_BETWEEN_CONVOLUTIONS),
        nodes_to_quantize=_from_first_to_last(model, names),
        **options,
    )


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, images: Tensor) -> None:
        self._feeds = ({"images": image.numpy()} for image in images.split(1))

    def get_next(self) -> Any:
        return next(self._feeds, None)


def _from_first_to_last(model: onnx.ModelProto, names: list[str]) -> list[str]:
    """These nodes, and those on any way from one of them to another."""

    def reached(nodes: Iterable[Any], sources: str, targets: str) -> Iterator[str]:
        values: set[str] = set()
        for node in nodes:
            if node.name in names or values.intersection(getattr(node, sources)):
                values.update(getattr(node, targets))
                yield node.name

    after = set(reached(model.graph.node, "input", "output"))
    return [name for name in reached(reversed(model.graph.node), "output", "input") if name in after]


def _round_weights(model: onnx.ModelProto, layers: list[Any], images: Tensor) -> None:
    constants = {each.name: each for each in model.graph.initializer}
    weights = {
        node.input[1]: torch.tensor(numpy_helper.to_array(constants[node.input[1]])) for node in layers
    }
    # A convolution in groups has few weights to make up for each other, and is rounded plainly.
    layers = [node for node in layers if _attribute(node, "group", 1) == 1]
    moments: dict[str, Tensor] = {}
    for inputs in _layer_inputs(model, layers, images):
        for node in layers:
            name = node.input[1]
            rows = _as_rows(node, inputs[node.input[0]], weights[name])
            moments[name] = rows.T @ rows + moments.get(name, 0)
    for name, moment in moments.items():
        weight = weights[name]
        if weight.ndim == 2:
            rounded = rounded_with_feedback(weight, moment)
        else:
            rounded = rounded_with_feedback(weight.flatten(1).T, moment).T.reshape(weight.shape)
        constants[name].CopyFrom(numpy_helper.from_array(rounded.numpy(), name))


def _layer_inputs(model: onnx.ModelProto, layers: list[Any], images: Tensor) -> Iterator[dict[str, Tensor]]:
    """For each image, what these layers take, by its name."""
    names = sorted({node.input[0] for node in layers})
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(tapped.SerializeToString(), providers=["CPUExecutionProvider"])
    for image in images.split(1):
        values = session.run(names, {"images": image.numpy()})
        yield dict(zip(names, map(torch.from_numpy, values), strict=True))


def _as_rows(node: Any, inputs: Tensor, weight: Tensor) -> Tensor:
    """Some of the vectors that a layer multiplies by its weights, `(n, inputs of one output)`."""
    if node.op_type == "Conv":
        top, left, bottom, right = _attribute(node, "pads", [0] * 4)
        spacing = _attribute(node, "dilations", 1), 0, _attribute(node, "strides", 1)
        inputs = F.unfold(F.pad(inputs, (left, right, top, bottom)), weight.shape[2:], *spacing).mT
    rows = inputs.flatten(0, -2)
    # An odd step meets every column of a map whose side is a power of two.
    return rows[:: len(rows) // _MOST_ROWS_OF_AN_IMAGE | 1]


def _attribute(node: Any, name: str, default: Any) -> Any:
    return next(
        (onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name), default
    )


def rounded_with_feedback(weights: Tensor, moments: Tensor) -> Tensor:
    """Bring each column onto its own grid, so that `x @ weights` changes as little as can be.

    Args:
        weights: `(inputs, outputs)`.
        moments: The sum of `x^T x` over usual inputs, `(inputs, inputs)`.

    Returns:
        Whole multiples of a 64th of each column's largest weight, which stays as it is.

    Example:
        >>> twins = torch.tensor([[1.0, 0.0, 0.0], [0.0, 1.0, 1.0], [0.0, 1.0, 1.0]])
        >>> rounded_with_feedback(torch.tensor([[64.0], [0.4], [0.4]]), twins).flatten().tolist()
        [64.0, 0.0, 1.0]
    """
    largest, its_row = weights.abs().max(0)
    units = largest.clamp(min=torch.finfo(weights.dtype).tiny) / _LARGEST_WEIGHT
    levels = (weights / units).contiguous()
    kept = levels.gather(0, its_row[None])[0].round()
    damped = moments.double()
    damped.diagonal().add_(_DAMPING * damped.diagonal().mean() + 1e-30)
    factor = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(damped)), upper=True)
    shares = (factor / factor.diagonal()[:, None]).to(weights.dtype)
    errors = torch.zeros_like(levels)
    for row in range(len(levels)):
        wanted = levels[row] + shares[:row, row] @ errors[:row]
        levels[row] = wanted.round().clamp(-_LARGEST_WEIGHT, _LARGEST_WEIGHT).where(its_row != row, kept)
        errors[row] = levels[row] - wanted
    return levels * units
