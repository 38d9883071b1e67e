"""Which arithmetic each stage of a task takes. `docs/precision.md` has the measurements behind the rule."""

import torch
from torch import nn

from lasc_torch._support import checks
from lasc_torch.backends import cpu
from lasc_torch.backends.devices import has_bfloat16
from lasc_torch.backends.registry import PRECISIONS, Job, backend_for
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.lasc import LASC
from lasc_torch.encoders.streams import StreamEncoder
from lasc_torch.encoders.symmetric_lasc import SymmetricLASC
from lasc_torch.features.backbone import Backbone
from lasc_torch.features.base import Features
from lasc_torch.features.position import without_position
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.features.streams import FeatureStreams
from lasc_torch.pipeline.image_source import extractors_of


def set_precision(
    precision: str,
    features: Features | FeatureStreams,
    encoder: Encoder | StreamEncoder | None,
    device: torch.device,
) -> None:
    """Give every stage `precision`, in place. `"auto"` decides only for stages that say `"auto"` too."""
    if checks.one_of("precision", precision, ("auto", *PRECISIONS)) != "auto":
        impose(precision, features)
        if encoder is not None:
            impose(precision, encoder)
        return
    for network in features.modules():
        if isinstance(network, Backbone) and network.precision == "auto":
            if not network._is_quick:
                network.precision = "float32"
            # Without the instructions it stays as it is, and has its batch norms folded all the same.
            elif has_bfloat16(device):
                network.precision = "bfloat16"
    for stream in StreamEncoder.of(encoder).streams.values() if encoder is not None else ():
        if stream.encoder.precision == "auto":
            takes_bytes = _gains_by_bytes(extractors_of(features)[stream.features], stream.encoder, device)
            stream.encoder.precision = "int8" if takes_bytes else "float32"


def impose(precision: str, module: nn.Module) -> None:
    """Give it to every encoder within `module`, and the nearest that they have to the networks."""
    for part in module.modules():
        if isinstance(part, Backbone):
            part.precision = {"int8": "bfloat16", "tf32": "float32"}.get(precision, precision)
        elif isinstance(part, Encoder) and part.precision != precision and "precision" in part.settings():
            part.precision = precision


def _gains_by_bytes(features: Features, encoder: Encoder, device: torch.device) -> bool:
    sift = without_position(features)
    return (
        type(sift) is DenseSIFT
        and (sift.descriptor, sift.transform) == ("vlfeat", "root")
        and type(encoder) in (LASC, SymmetricLASC)
        and encoder.proximity == "center"
        and backend_for(Job("search_centers", device, encoder.dtype), encoder.backend).name == "cpu"
        and cpu.has_quick_bytes()
    )
