"""Warnings about images that a model would answer for wrongly: empty ones, and ones unlike its training."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from lasc_torch.data.images.image import is_path
from lasc_torch.features.base import Features
from lasc_torch.features.position import without_position
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.features.streams import FeatureStreams
from lasc_torch.pipeline.glances import Glance
from lasc_torch.pipeline.image_source import ImageBatch, ImageSource
from lasc_torch.pipeline.pictures import Pictures

Exposure = Mapping[str, Sequence[float]]
"""For `"brightness"` and `"blankness"`, the range that holds nine in ten of the training images."""

_NEARLY_BLANK = 0.9
_MOSTLY_BLANK = 0.5
_DARK_PEAK = 0.25
_FAR_BRIGHTNESS_FACTOR = 3
_FAR_BLANKNESS = 0.4
# A few odd images among many are normal. More of them point to another camera or another format.
_MOST_FAR_SHARE = 0.1
_MOST_NAMED = 3
_RANGE_REMEDY = "set value_range= (--value-range) to the levels of black and white"
_EMPTY_REMEDY = (
    f"Drop or enlarge those that are blank or smaller than a descriptor; for faint ones, {_RANGE_REMEDY}"
)


def exposure_of(glances: Sequence[Glance]) -> Exposure:
    """How bright and how blank these images are."""
    measures = {
        "brightness": [seen.brightness for seen in glances],
        "blankness": [seen.blankness for seen in glances],
    }
    return {name: tuple(np.quantile(values, (0.05, 0.95)).tolist()) for name, values in measures.items()}


def check_training_images(source: ImageSource) -> None:
    """Refuse images of which none has anything to describe, and warn if some have not, or most are faint."""
    empty = _empty_rows(source)
    if len(empty) == len(source):
        raise ValueError(f"no image has anything to describe: {_named(source, empty)}. {_EMPTY_REMEDY}")
    _warn_of_empty(source, empty)
    peak = np.median([seen.peak for seen in source.glances])
    blankness = np.median([seen.blankness for seen in source.glances])
    if peak < _DARK_PEAK and blankness > _MOSTLY_BLANK:
        warnings.warn(
            f"the images reach only {peak:.0%} of white, and {blankness:.0%} of their area is too faint "
            f"to describe; {_RANGE_REMEDY}",
            stacklevel=2,
        )


class NewImages(ImageSource):
    """Images to be answered for, from one decoding. The warnings about them come with the last batch."""

    def __init__(
        self,
        pictures: Pictures,
        features: Features | FeatureStreams,
        device: torch.device,
        exposure: Exposure,
    ) -> None:
        super().__init__(pictures, features, device, keeping="nothing")
        self._exposure = exposure
        pictures.check_headers()

    def batches(self) -> Iterator[ImageBatch]:
        empty: list[int] = []
        for batch in super().batches():
            at_hand = dict(zip(batch.places, batch.pixels, strict=True))
            empty += [place for place in batch.places if _is_empty(self, place, at_hand.__getitem__)]
            if batch.places[-1] == self.places[-1]:
                _warn_of_new_images(self, empty, self._exposure)
            yield batch


def check_new_images(source: ImageSource, exposure: Exposure) -> None:
    """Give the warnings of `NewImages` for images that have been surveyed."""
    _warn_of_new_images(source, _empty_rows(source), exposure)


def _warn_of_new_images(source: ImageSource, empty: list[int], exposure: Exposure) -> None:
    """Name those with nothing to describe, and those far from the training images' `exposure`."""
    _warn_of_empty(source, empty)
    glances = source.glances
    far = sorted({row for row, seen in enumerate(glances) if _is_far(seen, exposure)} - set(empty))
    if len(far) > _MOST_FAR_SHARE * len(source):
        first = glances[far[0]]
        warnings.warn(
            f"{len(far):,} of {len(source):,} images are far from those that the model was fitted on, "
            f"so its answers may be wrong: {_named(source, far)}. "
            f"The first is {first.brightness:.0%} bright and {first.blankness:.0%} blank, where the training "
            f"images were {_span(exposure['brightness'])} bright and {_span(exposure['blankness'])} blank. "
            f"If their levels have another scale, {_RANGE_REMEDY}",
            stacklevel=2,
        )


def _is_far(seen: Glance, exposure: Exposure) -> bool:
    darkest, brightest = exposure["brightness"]
    least_blank, most_blank = exposure["blankness"]
    factor = _FAR_BRIGHTNESS_FACTOR
    is_as_bright = darkest / factor <= seen.brightness <= brightest * factor
    is_as_blank = least_blank - _FAR_BLANKNESS <= seen.blankness <= most_blank + _FAR_BLANKNESS
    return not (is_as_bright and is_as_blank)


def _empty_rows(source: ImageSource) -> list[int]:
    return [row for row, place in enumerate(source.places) if _is_empty(source, place, source.pictures.load)]


def _is_empty(source: ImageSource, place: int, pixels_at: Callable[[int], Tensor]) -> bool:
    """Whether an image is of one colour or, for dense SIFT, gives no descriptor but zeros."""
    seen = source.pictures.glances[place]
    extractor = without_position(next(iter(source.extractors.values())))
    if seen.contrast == 0 or not isinstance(extractor, DenseSIFT):
        return seen.contrast == 0
    if extractor.count(seen.height, seen.width) == 0:
        return True
    return seen.blankness > _NEARLY_BLANK and not extractor([pixels_at(place).to(source.device)]).values.any()


def _warn_of_empty(source: ImageSource, empty: list[int]) -> None:
    if empty:
        warnings.warn(
            f"{len(empty):,} of {len(source):,} images have nothing to describe, so any result for them "
            f"means nothing: {_named(source, empty)}. {_EMPTY_REMEDY}",
            stacklevel=2,
        )


def _span(shares: Sequence[float]) -> str:
    return f"{shares[0]:.0%} to {shares[1]:.0%}"


def _named(source: ImageSource, rows: list[int]) -> str:
    images = source.images
    names = [str(images[row]) if is_path(images[row]) else f"image {row}" for row in rows[:_MOST_NAMED]]
    more = f" and {len(rows) - _MOST_NAMED:,} more" if len(rows) > _MOST_NAMED else ""
    return ", ".join(names) + more
