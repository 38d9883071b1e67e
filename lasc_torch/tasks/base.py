"""What every task on images shares: its settings, its checks, and what its training images were like."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch._support.resources import Device, resolve_device
from lasc_torch.data.images.image import ImageLike, ImageSettings, in_dtype, is_path
from lasc_torch.data.images.ranges import WHITES, Ranges
from lasc_torch.data.images.rasters import is_one_image
from lasc_torch.encoders.base import Encoder
from lasc_torch.features.base import Features
from lasc_torch.learning.estimator import Seed
from lasc_torch.learning.nested_params import NestedParams
from lasc_torch.pipeline.exposure import Exposure
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.pictures import Pictures
from lasc_torch.storage.forms import EstimatorForm, Form, Loading, Stored
from lasc_torch.tasks.export.modules import CodesModule, ImageModule

Images = Iterable[ImageLike]
Module = TypeVar("Module", bound=ImageModule)


def image_list(images: Images) -> list[ImageLike]:
    """The images as a list. One bare image counts as a list of one, and one path or no image is refused."""
    if is_path(images):
        is_folder = os.path.isdir(str(images))
        what = "folder; lt.class_folders lists one" if is_folder else "path; put it in a list"
        raise TypeError(f"expected a list of images, and got one {what}")
    if isinstance(images, Image.Image) or (
        isinstance(images, np.ndarray | Tensor) and is_one_image(images.shape)
    ):
        return [images]
    if not isinstance(images, Iterable):
        raise TypeError(f"expected a list of images, and got one {type(images).__name__}; put it in a list")
    # Whatever makes its images on demand may fill one buffer for all.
    listed = list(images if isinstance(images, list | tuple | np.ndarray | Tensor) else map(_copied, images))
    if not listed:
        raise ValueError("there are no images; give at least one")
    return listed


def _copied(image: Any) -> Any:
    if isinstance(image, Image.Image):
        copy = image.copy()
        # It tells how many bits a grey image has.
        copy.format = image.format
        return copy
    if isinstance(image, Tensor):
        return image.detach().clone()
    return np.array(image) if isinstance(image, np.ndarray) else image


def check_kind(name: str, stage: Any, kind: type) -> None:
    """Refuse a stage that is neither None nor a `kind`."""
    if stage is not None and not isinstance(stage, kind):
        raise TypeError(f"{name} must be None or one of lasc_torch's {kind.__name__} objects")


def check_same_dimension(features: Features, encoder: Encoder) -> None:
    """Refuse an encoder that was built for other descriptors."""
    if encoder.in_features != features.out_features:
        raise ValueError(
            f"the features have D={features.out_features} but the encoder has "
            f"in_features={encoder.in_features}; build it with in_features={features.out_features}"
        )


class TaskForm(EstimatorForm):
    """The fitted stages stand in for the given ones on loading, so that no weights are stored twice."""

    def take_apart(self, model: Any) -> Stored:
        stored = super().take_apart(model)
        stored.settings.update(self.stand_ins(model))
        return stored

    def build(self, kind: type[Any], stored: Stored, loading: Loading) -> Any:
        return super().build(kind, Stored(stored.settings | self.stages(stored), stored.state), loading)

    def stand_ins(self, model: Any) -> dict[str, Any]:
        """What is stored in place of the settings `features` and `encoder`."""
        return {
            "features": None,
            "encoder": "fitted" if model.encoder and model.encoder.is_fitted else "blank",
        }

    def stages(self, stored: Stored) -> dict[str, Any]:
        """Those settings again."""
        encoder = stored.state["encoder_"]
        if stored.settings["encoder"] != "fitted":
            encoder = type(encoder)(**encoder.settings())
        return {"features": stored.state["features_"], "encoder": encoder}


class ImageTask(NestedParams):
    """The base of the estimators that take images.

    A subclass keeps the settings below as attributes. Its `fit` sets `features_`, and then reads its
    images through `_training_source`. Its other methods read theirs through `_source`.

    Attributes:
        exposure_: For `"brightness"`, `"blankness"`, `"contrast"` and the shorter `"side"`, the range that
            holds nine in ten of the training images.
        ranges_: For each depth among them, `"uint8"`, `"uint16"` or `"float32"`, the stored values that
            become black and white. It is empty if `value_range` was given.
    """

    encoder: Encoder | None
    max_size: int | None
    precision: str
    device: Device
    random_state: Seed
    progress: bool
    features_: Features
    encoder_: Encoder
    value_range: tuple[float, float] | None
    bands: Sequence[int] | None
    exposure_: Exposure
    ranges_: Ranges

    _widens_range = True
    _form: Form = TaskForm()

    def to_module(self) -> ImageModule:
        """Make one frozen module of all stages, which `torch.export` takes.

        Returns:
            A module from uint8 images `(B, 1|3, H, W)` to their codes.
        """
        check_is_fitted(self, "encoder_")
        return self._with_range(CodesModule(self.features_, self.encoder_, self.max_size))

    @property
    def value_range_(self) -> tuple[float, float] | None:
        """The black and white in use: those given, or else those learnt at the commonest depth, if any."""
        check_is_fitted(self, "ranges_")
        if self.value_range is not None:
            return self.value_range
        depth, ends = next(iter(self.ranges_.items()), ("uint8", (0, 255)))
        return None if ends == (0, WHITES[depth]) else ends

    @property
    def _device(self) -> torch.device:
        return resolve_device(self.device)

    @property
    def _image_settings(self) -> ImageSettings:
        return ImageSettings(self.max_size, self.value_range, self.bands)

    def _pictures(self, images: Images, **changes: Any) -> Pictures:
        """During `fit` there are no ranges yet, and so a survey learns them."""
        settings = replace(self._image_settings, **changes)
        return Pictures(image_list(images), settings, getattr(self, "ranges_", None), self._widens_range)

    def _shown(self, image: ImageLike, max_size: int | None) -> Tensor:
        """An image as the model reads it, in uint8, for a report."""
        return in_dtype(self._pictures([image], max_size=max_size).load(0), torch.uint8)

    def _with_range(self, module: Module) -> Module:
        """The module, which from now on applies what range was learnt."""
        if self.value_range is None:
            module.take_ranges(self.ranges_, self._widens_range)
        return module

    def _training_source(self, pictures: Pictures) -> ImageSource:
        """Check the surveyed images, and remember what they are like."""
        source = ImageSource(pictures, self.features_.to(self._device), self._device)
        self.ranges_ = pictures.ranges or {}
        self.exposure_ = source.take_as_training()
        return source

    def _source(self, images: Images) -> ImageSource:
        """Images to answer for, from one decoding."""
        check_is_fitted(self, "features_")
        pictures = self._pictures(images)
        # Decoding a single image refuses it as soon.
        if len(pictures.images) > 1:
            pictures.check_headers()
        return ImageSource(pictures, self.features_, self._device, "nothing", self.exposure_)
