"""What every task on images shares: its settings, its checks, and what its training images were like."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from sklearn.utils.validation import check_is_fitted

from lasc_torch._support.resources import Device, resolve_device
from lasc_torch.data.images.image import ImageLike, ImageSettings, is_path
from lasc_torch.encoders.base import Encoder
from lasc_torch.features.base import Features
from lasc_torch.learning.estimator import Seed
from lasc_torch.learning.nested_params import NestedParams
from lasc_torch.pipeline.exposure import Exposure, NewImages, check_training_images, exposure_of
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.pictures import Pictures
from lasc_torch.storage.forms import EstimatorForm, Form, Loading, Stored
from lasc_torch.tasks.export.modules import CodesModule, ImageModule

Images = Iterable[ImageLike]


def image_list(images: Images) -> list[ImageLike]:
    """The images as a list. One path, one image or no image at all is refused."""
    if is_path(images):
        is_folder = os.path.isdir(str(images))
        what = "folder; lt.class_folders lists one" if is_folder else "path; put it in a list"
        raise TypeError(f"expected a list of images, and got one {what}")
    if not isinstance(images, Iterable):
        raise TypeError(f"expected a list of images, and got one {type(images).__name__}; put it in a list")
    listed = list(images)
    if not listed:
        raise ValueError("there are no images; give at least one")
    return listed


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
        exposure_: For `"brightness"` and `"blankness"`, the range that holds nine in ten of the training
            images. Images far outside it get a warning.
    """

    encoder: Encoder | None
    max_size: int | None
    device: Device
    random_state: Seed
    progress: bool
    features_: Features
    encoder_: Encoder
    value_range: tuple[float, float] | None
    bands: Sequence[int] | None
    exposure_: Exposure

    _form: Form = TaskForm()

    def to_module(self) -> ImageModule:
        """Make one frozen module of all stages, which `torch.export` takes.

        Returns:
            A module from uint8 images `(B, 1|3, H, W)` to their codes.
        """
        check_is_fitted(self, "encoder_")
        return CodesModule(self.features_, self.encoder_, self.max_size)

    @property
    def _device(self) -> torch.device:
        return resolve_device(self.device)

    @property
    def _image_settings(self) -> ImageSettings:
        return ImageSettings(self.max_size, self.value_range, self.bands)

    def _pictures(self, images: Images) -> Pictures:
        return Pictures(image_list(images), self._image_settings)

    def _training_source(self, pictures: Pictures) -> ImageSource:
        """Check the surveyed images, and remember how bright and how blank they are."""
        source = ImageSource(pictures, self.features_, self._device)
        check_training_images(source)
        self.exposure_ = exposure_of(source.glances)
        return source

    def _source(self, images: Images) -> ImageSource:
        """Images to answer for, with warnings about those that the fitted model cannot."""
        check_is_fitted(self, "features_")
        return NewImages(self._pictures(images), self.features_, self._device, self.exposure_)
