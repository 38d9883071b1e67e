"""The presets of `ImageClassifier` that have several streams. `docs/choosing.md` gives the reasons."""

import statistics
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lasc_torch.dictionary.kmeans import SmallClustersWarning
from lasc_torch.encoders.average import Average
from lasc_torch.encoders.lasc import LASC
from lasc_torch.encoders.streams import Stream, StreamEncoder
from lasc_torch.encoders.symmetric_lasc import SymmetricLASC
from lasc_torch.features.backbone import Backbone
from lasc_torch.features.base import Features
from lasc_torch.features.color import DenseColor
from lasc_torch.features.position import WithPosition, without_position
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.features.streams import FeatureStreams
from lasc_torch.pipeline.glances import Glance

PRESETS = ("paper", "compact", "deep")

_PHOTO_SIDE = 160
_MANY_PHOTOS = 1000
# For images of at least so many pixels along a side: SIFT's bin sizes and its stride.
_SIFT_BY_IMAGE_SIDE = {_PHOTO_SIDE: ((2, 4, 6, 8, 12), 8), 40: ((2, 3, 4, 6, 8), 4), 0: ((2, 3, 4, 6, 8), 2)}
NORMALIZATION: dict[str, Any] = {"power": 1.0, "block_norm": 0.75}
_OTHER_NORMALIZATIONS = ({"power": 1.0, "block_norm": 1.0}, {"power": 0.5, "block_norm": 0.5})


def without_advice_on_sizes(preset: str | None, is_default: bool = False) -> AbstractContextManager[Any]:
    """A preset's own dictionaries suit few images too, and their sizes were not the user's choice."""
    has_own_sizes = preset in ("compact", "deep") or is_default
    return (
        warnings.catch_warnings(action="ignore", category=SmallClustersWarning)
        if has_own_sizes
        else nullcontext()
    )


def compact_sift(side: float = _PHOTO_SIDE) -> DenseSIFT:
    """Dense SIFT as sparse as images of so many pixels along a side allow."""
    return DenseSIFT(*next(settings for least, settings in _SIFT_BY_IMAGE_SIDE.items() if side >= least))


def compact_streams(
    features: Features | None, glances: Sequence[Glance]
) -> tuple[FeatureStreams, StreamEncoder]:
    """SIFT with its position, upright and turned; and colour, unless the images are all grey.

    With no `features`, the grid and the dictionary suit the size and the number of the images.
    """
    n_subspaces, k = 256, 2
    if features is None:
        side = statistics.median([(seen.height * seen.width) ** 0.5 for seen in glances] or [_PHOTO_SIDE])
        features = compact_sift(side)
        if side >= _PHOTO_SIDE and len(glances) >= _MANY_PHOTOS:
            features = DenseSIFT(features.bin_sizes, stride=6)
            n_subspaces, k = 512, 3
    sift = without_position(features)
    if not isinstance(sift, DenseSIFT) or sift.descriptor != "vlfeat":
        raise ValueError(
            "preset='compact' takes DenseSIFT with VLFeat's descriptor as its features; "
            "for a network use preset='deep', and for any other features the default preset"
        )
    placed = WithPosition(sift) if features is sift else features
    extractors = {"sift": placed}
    upright = SymmetricLASC(
        placed.out_features, n_subspaces, 64, k, count_share=0.25, precision="auto", **NORMALIZATION
    )
    turned = upright.with_settings(invariance="turns")
    # Some classes are each other's mirror images, as arrows and letters can be.
    with_handedness = {"invariance": "none"} | NORMALIZATION
    streams = {
        "upright": Stream("sift", upright, 0.72, choices=(*_OTHER_NORMALIZATIONS, with_handedness)),
        "turned": Stream("sift", turned, 0.18, choices=_OTHER_NORMALIZATIONS),
    }
    if not glances or any(seen.has_color for seen in glances):
        extractors["color"] = DenseColor(min(max(sift.stride, 2), 16))
        color = LASC(DenseColor.out_features, 64, 28, k=2, count_share=0.5, **NORMALIZATION)
        streams["color"] = Stream("color", color, 0.1, choices=_OTHER_NORMALIZATIONS, max_samples=64_000)
    return FeatureStreams(extractors), StreamEncoder(streams)


def deep_backbone() -> Backbone:
    """DINOv2-small: its ninth block of twelve, its output, and its class token."""
    return Backbone("facebook/dinov2-small", ("encoder.layer.8", "layernorm"), (224,), class_token=True)


def deep_streams(backbone: Features) -> tuple[FeatureStreams, StreamEncoder]:
    """Any class token and the last layer's average, as a probe has them, and LASC of the first layer."""
    if not isinstance(backbone, Backbone):
        raise ValueError("preset='deep' takes a Backbone as its features; for others, use the default preset")
    if not backbone.class_token and backbone._has_class_token():
        backbone = backbone.with_settings(class_token=True)
    layers = backbone._channels()
    first = layers[0]
    streams = {}
    if backbone.class_token:
        *layers, class_token = layers
        streams["class_token"] = Stream("network", Average(_width(class_token)), 0.45, class_token)
    streams["average"] = Stream("network", Average(_width(layers[-1])), 0.2 if streams else 0.65, layers[-1])
    lasc = LASC(_width(first), 8, min(128, _width(first)), k=2, whiten=False, **NORMALIZATION)
    streams["patches"] = Stream("network", lasc, 0.35, first, _OTHER_NORMALIZATIONS, max_samples=64_000)
    return FeatureStreams({"network": backbone}), StreamEncoder(streams)


def _width(channels: tuple[int, int]) -> int:
    start, stop = channels
    return stop - start
