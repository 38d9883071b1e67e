"""The features, the resolution and the dictionary that find defects, when the user chooses none."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lasc_torch.dictionary.left_out import MOST_SCATTER_NUMBERS
from lasc_torch.encoders.lasc import LASC
from lasc_torch.features.backbone import Backbone, PreferredSizes
from lasc_torch.features.base import Features
from lasc_torch.tasks.defects.networks import DefectBackbone, JoinedBackbones

PRESETS = ("quick", "thorough")
MAX_SIZE = 640

_RESNET = "resnet18.a1_in1k"
_STAGES = ("layer1", "layer2", "layer3")
_SHARED: dict[str, Any] = {"unit_length": True, "precision": "auto"}
_SIDE = 256
_DINO = "facebook/dinov2-small"
_BLOCKS = ("encoder.layer.8", "encoder.layer.11")
_DINO_SIDE = 448
_LEAST_ASPECT = 1.5
_MOST_ASPECT = (MAX_SIZE / _SIDE) ** 2
_MOST_SQUEEZED_AREA = 10 * _SIDE**2
_MOST_SQUEEZED_LENGTH = 8 * _SIDE

_DESCRIPTORS_A_SUBSPACE = 512
_MOST_SUBSPACES = 512
_MOST_SUBSPACES_OF_LONG_DESCRIPTORS = 64
# With DINOv2, more subspaces found no more on average, and let more fine cracks pass.
_MOST_SUBSPACES_WHEN_THOROUGH = 12
_MOST_DIRECTIONS = 32

Sizes = Sequence[tuple[int, int]]
"""The height and width of each good image."""


def preset_features(preset: str, sizes: Sizes = ()) -> Features:
    """A preset's networks. Long images keep their shape, at about the area of the square."""
    aspects = np.array([height / width for height, width in sizes] or [1.0])
    is_long = aspects.min() >= _LEAST_ASPECT or aspects.max() <= 1 / _LEAST_ASPECT
    aspect = float(np.median(aspects).clip(1 / _MOST_ASPECT, _MOST_ASPECT)) if is_long else 1.0
    resnet = DefectBackbone(_RESNET, _STAGES, (_SIDE,), window=3, aspect=aspect, **_SHARED)
    if preset == "quick":
        return resnet
    return JoinedBackbones([resnet, DefectBackbone(_DINO, _BLOCKS, (_DINO_SIDE,), aspect=aspect, **_SHARED)])


def defect_features(
    model: str = _RESNET, layer: Sequence[str] | None = None, sizes: Sequence[int] | None = None
) -> Backbone:
    """Any network's descriptors at unit length, and for a convolutional one averaged over 3 x 3 places.

    Args:
        model: The network's name.
        layer: By default a ResNet's first three stages, and any other network's last layer.
        sizes: By default 256 pixels, or the nearest size in whole patches.
    """
    network = Backbone(model, layer, sizes or PreferredSizes((_SIDE,)))
    settings: dict[str, Any] = network.settings() | _SHARED
    settings.update(model=network.model, window=1 if network.patch_size else 3)
    kind = Backbone
    if layer is None and hasattr(network.model, "layer3"):
        kind, settings["layer"] = DefectBackbone, _STAGES
    features = kind(**settings)
    features.name = network.name
    return features


def needs_tiles(sizes: Sizes) -> bool:
    """Whether squeezing the usual image would lose nine pixels in ten, or seven in eight along it.

    Example:
        >>> needs_tiles([(480, 640)]), needs_tiles([(1024, 1024)]), needs_tiles([(128, 2816)])
        (False, True, True)
    """
    area, length = np.median([(math.prod(size), max(size)) for size in sizes], 0)
    return bool(area > _MOST_SQUEEZED_AREA or length > _MOST_SQUEEZED_LENGTH)


def defect_encoder(in_features: int, n_descriptors: int, preset: str = "quick") -> LASC:
    """As many subspaces as the descriptors can fill, each of far fewer directions than there are.

    Example:
        >>> one_image, hundreds = defect_encoder(448, 1024), defect_encoder(448, 200_000)
        >>> one_image.n_subspaces, hundreds.n_subspaces, hundreds.subspace_dim
        (2, 390, 32)
    """
    if in_features < 2:
        raise ValueError("descriptors of one number leave no room beside a subspace; choose other features")
    may_grow = _MOST_SUBSPACES * in_features**2 <= MOST_SCATTER_NUMBERS
    most = _MOST_SUBSPACES if may_grow else _MOST_SUBSPACES_OF_LONG_DESCRIPTORS
    if preset == "thorough":
        most = _MOST_SUBSPACES_WHEN_THOROUGH
    return sized_encoder(in_features, min(most, n_descriptors // _DESCRIPTORS_A_SUBSPACE), n_descriptors // 8)


def sized_encoder(in_features: int, n_subspaces: int, most_directions: int) -> LASC:
    """An encoder of at least one subspace and one direction."""
    subspace_dim = max(1, min(_MOST_DIRECTIONS, in_features // 4, most_directions))
    return LASC(in_features, max(1, n_subspaces), subspace_dim, k=max(1, min(3, n_subspaces)))
