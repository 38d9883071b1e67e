"""What a model's training images were like, and the images that show too little beside them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from torch import Tensor

from lasc_torch.features.base import Features
from lasc_torch.features.position import without_position
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.pipeline.glances import Glance

Exposure = Mapping[str, Sequence[float]]
"""For `"brightness"`, `"blankness"`, `"contrast"` and `"side"`, the range of nine in ten training images."""

_NEARLY_BLANK = 0.9
_MOSTLY_BLANK = 0.5
_FAR_FACTOR = 3
# A network would enlarge anything, but below this there is not one patch of its own in an image.
_LEAST_SIDE = 16
_RANGE_REMEDY = "if its levels have another scale, give black and white with --value-range (value_range=)"


def exposure_of(glances: Sequence[Glance]) -> Exposure:
    """How bright, how blank, how strong in contrast and how large these images are."""
    measures: dict[str, list[float]] = {
        "brightness": [seen.brightness for seen in glances],
        "blankness": [seen.blankness for seen in glances],
        "contrast": [seen.contrast for seen in glances],
        "side": [min(seen.height, seen.width) for seen in glances],
    }
    return {name: tuple(np.quantile(values, (0.05, 0.95)).tolist()) for name, values in measures.items()}


def why_blank(
    seen: Glance, exposure: Exposure, features: Features, pixels: Callable[[], Tensor]
) -> str | None:
    """Why an image has nothing to describe, as the end of a sentence, or None if it has something."""
    dense = without_position(features)
    is_sift = isinstance(dense, DenseSIFT)
    is_tiny = min(seen.height, seen.width) < min(_LEAST_SIDE, exposure["side"][0] / _FAR_FACTOR)
    if is_tiny or (isinstance(dense, DenseSIFT) and dense.count(seen.height, seen.width) == 0):
        return f"is {seen.width} x {seen.height} pixels, too small to describe"
    if seen.contrast == 0:
        return "is of one colour, and has nothing to describe"
    is_faint = seen.contrast < exposure["contrast"][0] / _FAR_FACTOR and seen.blankness > _MOSTLY_BLANK
    if is_faint or (is_sift and seen.blankness > _NEARLY_BLANK and not dense([pixels()]).values.any()):
        return f"spans {seen.contrast:.1%} of black to white, too faint to describe; {_RANGE_REMEDY}"
    return None
