"""Writing a fitted image task as one ONNX file, which is kept only if it gives the task's own results."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_sample_images
from torch import Tensor

from lasc_torch import __version__
from lasc_torch._support.files import replacing
from lasc_torch.data.images.image import ImageLike, ImageSettings, in_dtype, load_image
from lasc_torch.encoders.llc import LLC
from lasc_torch.encoders.sparse_coding import SparseCoding
from lasc_torch.features.backbone import Backbone
from lasc_torch.learning.estimator import as_numpy
from lasc_torch.tasks.export.agreement import Outputs, agreement, require_agreement
from lasc_torch.tasks.export.modules import ImageModule, as_stored, frozen_copy

try:
    import onnxruntime
    import onnxscript  # noqa: F401

    from lasc_torch.tasks.export import eight_bits
except ImportError as error:
    raise ImportError(f"exporting needs the extra 'onnx': pip install '.[onnx]' ({error})") from error

TOLERANCE = 5e-3
"""The most that a score may differ by, or a code or a map in proportion to its length."""

_TRACED_BATCH = 2
_CHECKED_BATCH = 3
_FEWEST_INT8_IMAGES = 8
_MOST_INT8_IMAGES = 64
_NO_NETWORK = "--int8 rounds a network's convolutions or linear layers, and this model has none; drop it"


def write_onnx(
    task: Any,
    path: Path,
    image_size: tuple[int, int],
    check_images: Sequence[ImageLike] = (),
    int8_images: Sequence[ImageLike] = (),
) -> dict[str, float]:
    """Export `task.to_module()` with a dynamic batch, and check the file in onnxruntime.

    The input is `images`, `(batch, 3, H, W)` in the module's `input_dtype`. A classifier's class names are
    the JSON list `classes` in the file's metadata, and a detector's `threshold` is there too.

    Args:
        task: A fitted `ImageClassifier`, `AnomalyDetector` or `ImageIndex`.
        path: The file to write. If the check fails, it stays as it was.
        image_size: H and W.
        check_images: Images to compare the file and the task on, besides two sample photos.
        int8_images: If there are any, the network is rounded to 8 bits for half of them. The file is then
            compared with the task on all of them, and on the `check_images`.

    Returns:
        The largest difference between the file and the task, for each output by name; or an 8-bit file's
        `agreement`.
    """
    settings = {"value_range": task.value_range, "bands": task.bands}
    module, metadata = task.to_module().cpu().for_a_file()
    is_reversed = module.channel_order == "bgr"
    photos = [_resized(load_image(photo), image_size) for photo in load_sample_images().images]
    # An odd number, so that some batch is unlike the traced one.
    samples = module.as_input(torch.cat([*photos, photos[0].flip(3)]))

    def as_inputs(images: Sequence[ImageLike]) -> list[Tensor]:
        levels = (_resized(ImageSettings(None, **settings).load(image), image_size) for image in images)
        return [as_stored(each.flip(1) if is_reversed else each, module.input_dtype) for each in levels]

    own = as_inputs(check_images)
    images = torch.cat([samples, *own])
    if int8_images:
        _require_a_network(module, len(int8_images))
    rounded_for = as_inputs(int8_images[:: -(-len(int8_images) // _MOST_INT8_IMAGES) or 1])

    with _quiet_exporter():
        program = _as_onnx(module, images[:_TRACED_BATCH].clone())
    metadata |= {name: json.dumps(value) for name, value in settings.items() if value is not None}
    if is_reversed:
        metadata["channel_order"] = json.dumps(module.channel_order)
    if hasattr(task, "classes_"):
        metadata["classes"] = json.dumps(as_numpy(task.classes_).tolist())
    layers = eight_bits.network_layers(program.model_proto) if rounded_for else []
    _drop_stack_traces(program.model)
    program.model.metadata_props.update(metadata, written_by=f"lasc_torch {__version__}")

    with replacing(path) as partial:
        program.save(partial, external_data=False)
        if len(list(partial.parent.iterdir())) > 1:
            raise ValueError("the model is larger than the 2 GB that one ONNX file holds; use a smaller one")
        differences = _differences(run_onnx(partial, images), task_outputs(task, module, images))
        for name, difference in differences.items():
            if not difference <= TOLERANCE:
                raise ValueError(
                    f"the file's {name} differ from the model's by {difference:.2g}, and {TOLERANCE:g} is "
                    "allowed, so nothing was written; use torch.export on the model's to_module() instead"
                )
        if not rounded_for:
            return differences
        if not layers:
            raise ValueError(_NO_NETWORK)
        with _quiet_exporter():
            eight_bits.write_in_8_bits(program.model_proto, layers, torch.cat(rounded_for[::2]), partial)
        images = torch.cat([*rounded_for, *own])
        figures = agreement(task, run_onnx(partial, images), task_outputs(task, module, images))
        require_agreement(figures)
    return figures


def _require_a_network(module: ImageModule, n_images: int) -> None:
    if not any(isinstance(part, Backbone) for part in module.modules()):
        raise ValueError(_NO_NETWORK)
    if n_images < _FEWEST_INT8_IMAGES:
        raise ValueError(f"--int8 needs {_FEWEST_INT8_IMAGES} sample images or more, and got {n_images}")


def run_onnx(path: Path, images: Tensor) -> Outputs:
    """What the file gives for `images`, `(B, 3, H, W)`, by the outputs' names."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    results = [session.run(names, {"images": batch.numpy()}) for batch in images.split(_CHECKED_BATCH)]
    return dict(zip(names, map(np.concatenate, zip(*results, strict=True)), strict=True))


def task_outputs(task: Any, module: ImageModule, images: Tensor) -> Outputs:
    """What the task's ordinary methods give for `images` in float32, laid out as the module's outputs are."""
    # What the user gave has been applied to the pixels, and the graph answers for blank ones too.
    task = copy.copy(task).set_params(value_range=None, bands=None, progress=False)
    task.labels_blanks_ = True
    task.features_, task.encoder_ = frozen_copy(task.features_), frozen_copy(task.encoder_)
    methods = {
        "codes": "transform",
        "scores": "decision_function" if hasattr(task, "classes_") else "score_samples",
        "maps": "anomaly_maps",
    }
    outputs = {
        name: np.stack([as_numpy(each) for each in getattr(task, methods[name])(list(images))])
        for name in module.output_names
        if name in methods
    }
    if "anomaly_scores" in module.output_names:
        outputs["anomaly_scores"] = outputs["scores"] / task.offset_
    if hasattr(task, "classes_") and outputs["scores"].ndim == 1:
        outputs["scores"] = np.stack([-outputs["scores"], outputs["scores"]], 1)
    return outputs


def _differences(actual: Outputs, expected: Outputs) -> dict[str, float]:
    differences = {}
    for name, wanted in expected.items():
        wanted = wanted.reshape(len(wanted), -1)
        errors = actual[name].reshape(wanted.shape) - wanted
        if name == "scores":
            differences[name] = float(np.abs(errors).max())
        else:
            lengths = np.linalg.norm(wanted, axis=1).clip(min=1)
            differences[name] = float((np.linalg.norm(errors, axis=1) / lengths).max())
    return differences


def _as_onnx(module: ImageModule, example: Tensor) -> Any:
    if any(isinstance(part, LLC | SparseCoding) for part in module.modules()):
        raise ValueError(
            "LLC and sparse coding solve linear systems, for which ONNX has no operator; "
            "fit the model with another encoder"
        )
    # An image size that the model refuses is best reported by the model.
    module(example[:1])
    try:
        program = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},))
        return torch.onnx.export(
            program,
            input_names=["images"],
            output_names=module.output_names,
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0]
        raise ValueError(
            f"this model cannot be exported ({cause}); the manual's page on export lists those that can"
        ) from error


def _drop_stack_traces(model: Any) -> None:
    """The exporter notes where in the source each node comes from, with this machine's paths."""
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    ClearMetadataAndDocStringPass()(model)


def _resized(image: Tensor, size: tuple[int, int]) -> Tensor:
    """From `(1|3, h, w)` to levels in [0, 1], `(1, 3, *size)`."""
    levels = in_dtype(image, torch.float32).expand(1, 3, -1, -1).cpu()
    return F.interpolate(levels, size, mode="bilinear", antialias=True).clamp(0, 1).contiguous()


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hold back what the exporter says of its own workings, none of which a user can act on."""
    disabled_before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled_before)
