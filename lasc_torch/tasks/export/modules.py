"""A fitted image task as one module, from pixels to its results, which `torch.export` takes."""

import copy
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lasc_torch.data.images.ranges import WHITES, Ranges, Stretch, depth_of, stretch_for
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.streams import StreamEncoder
from lasc_torch.features.base import Features
from lasc_torch.features.streams import FeatureStreams
from lasc_torch.pipeline.precision import impose


class ImageModule(nn.Module):
    """The base of these modules. A subclass writes `forward`, which starts with `describe`.

    Each holds copies of the task's stages, on the device where those were. Its input is a batch
    `(B, 1|3, H, W)` in uint8, with any `value_range` and `bands` that the user gave applied. A range that
    `fit` learnt is applied here, and the values then come in the type that the training images had.

    Args:
        features: The task's feature extractor.
        max_size: Larger images are scaled down to this longer side, as the task does.

    Attributes:
        output_names: What `forward` returns, in order.
        input_dtype: The type to export it with: uint8, unless a range was learnt from deeper images.
        channel_order: That of its input, `"rgb"` or `"bgr"`.
    """

    output_names: tuple[str, ...]

    def __init__(self, features: Features | FeatureStreams, max_size: int | None) -> None:
        super().__init__()
        self.features = frozen_copy(features)
        self.max_size = max_size
        self.input_dtype = torch.uint8
        self.channel_order = "rgb"
        self._stretches: dict[torch.dtype, Stretch | None] = {torch.uint8: None}
        self.eval()

    def take_ranges(self, ranges: Ranges, widens: bool) -> None:
        """Apply these learnt ranges to the input, as `Pictures` does."""
        stretches = {getattr(torch, depth): stretch_for(ranges, depth, widens) for depth in ranges}
        if any(stretches.values()):
            self._stretches = stretches
            self.input_dtype = next(iter(stretches))

    def for_a_file(self) -> tuple[Self, dict[str, str]]:
        """The module to write as ONNX, and what its metadata is to say of the outputs."""
        return self, {}

    def as_input(self, levels: Tensor) -> Tensor:
        """The input that `pixels` would turn into these levels in [0, 1], to try the module on."""
        if stretch := self._stretches[self.input_dtype]:
            levels = stretch.black + (stretch.white - stretch.black) * levels
        return as_stored(levels, self.input_dtype)

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From the input to the descriptors `(B, N, D)` and their positions `(N, 2)`."""
        return _described(self.features, self.pixels(images))

    def pixels(self, images: Tensor) -> Tensor:
        """From the input to floats in [0, 1], scaled down and stretched as the task would."""
        if images.dtype not in self._stretches or images.ndim != 4 or images.shape[1] not in (1, 3):
            raise ValueError(
                f"images must be {depth_of(self.input_dtype)}, of shape (B, 1 or 3, H, W); "
                f"got {images.dtype} {tuple(images.shape)}"
            )
        stored = images.float().flip(1) if self.channel_order == "bgr" else images.float()
        stored = _scaled_down(stored, self.max_size, rounds=images.dtype == torch.uint8)
        levels = stored / WHITES[depth_of(images.dtype)]
        stretch = self._stretches[images.dtype]
        return stretch(levels) if stretch else levels


class CodesModule(ImageModule):
    """From pixels to codes, `(B, code size)`.

    Args:
        features: The task's feature extractor.
        encoder: Its fitted encoder.
        max_size: Larger images are scaled down to this longer side.
        reducer: Its fitted reducer, if it has one.

    Example:
        >>> import lasc_torch as lt
        >>> images = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
        >>> sift = lt.DenseSIFT((4,))
        >>> CodesModule(sift, lt.VLAD(128, 2).fit(sift(images)), max_size=640)(images).shape
        torch.Size([2, 256])
    """

    output_names = ("codes",)

    def __init__(
        self,
        features: Features | FeatureStreams,
        encoder: Encoder | StreamEncoder,
        max_size: int | None,
        reducer: Any = None,
    ) -> None:
        super().__init__(features, max_size)
        self.encoder = frozen_copy(encoder)
        self.reducer = nn.Identity() if reducer is None else _layer(reducer, encoder.device)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        if isinstance(self.encoder, StreamEncoder):
            pixels = self.pixels(images)
            described = {name: _described(self.features[name], pixels) for name in self.encoder.feature_names}
            descriptors = {name: values for name, (values, _) in described.items()}
            codes = self.encoder(descriptors, {name: xy for name, (_, xy) in described.items()})
        else:
            values, xy = self.describe(images)
            codes = self.encoder(values, xy=xy)
        return self.reducer(codes.float())


class ScoresModule(CodesModule):
    """From pixels to a score for each class, `(B, classes)`, in the order of `classes_`.

    With two classes `decision_function` gives one score s. This gives `(-s, s)`, so that the largest
    score names the class however many there are.

    Args:
        features: The task's feature extractor.
        encoder: Its fitted encoder.
        max_size: Larger images are scaled down to this longer side.
        reducer: Its fitted reducer, or None.
        classifier: Its fitted `LinearSVM`.
    """

    output_names = ("scores",)

    def __init__(
        self,
        features: Features | FeatureStreams,
        encoder: Encoder | StreamEncoder,
        max_size: int | None,
        reducer: Any,
        classifier: Any,
    ) -> None:
        super().__init__(features, encoder, max_size, reducer)
        self.classifier = _layer(classifier, encoder.device)
        self._has_one_score = self.classifier.out_features < len(classifier.classes_)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        scores = self.classifier(super().forward(images))
        return torch.cat([-scores, scores], 1) if self._has_one_score else scores


def as_stored(levels: Tensor, dtype: torch.dtype) -> Tensor:
    """From levels in [0, 1] to the values of uint8, uint16 or float32."""
    stored = levels * WHITES[depth_of(dtype)]
    return (stored if dtype.is_floating_point else stored.round()).to(dtype)


def frozen_copy(module: nn.Module) -> Any:
    """A copy in evaluation mode that no gradient changes, and that computes in float32."""
    frozen = copy.deepcopy(module)
    impose("float32", frozen)
    return frozen.eval().requires_grad_(False)


def _described(features: Features, pixels: Tensor) -> tuple[Tensor, Tensor]:
    return features.describe(features.prepare(pixels))


def _scaled_down(levels: Tensor, max_size: int | None, rounds: bool) -> Tensor:
    """Resize as Pillow does for `load_image`: across and then down, in 8 bits to whole levels each time."""
    height, width = levels.shape[2:]
    if max_size is None or max(height, width) <= max_size:
        return levels
    shrink = max_size / max(height, width)
    new_height, new_width = (max(1, round(side * shrink)) for side in (height, width))
    for size in [(height, new_width), (new_height, new_width)]:
        levels = F.interpolate(levels, size, mode="bilinear", antialias=True)
        # Pillow rounds a half up, and a GPU's sum may fall a little short of it.
        levels = (levels + 0.5001).floor() if rounds else levels
    return levels


def _layer(stage: Any, device: torch.device) -> Any:
    if not hasattr(stage, "to_module"):
        raise ValueError(
            f"a {type(stage).__module__}.{type(stage).__name__} has no form as a torch module; "
            "fit the model with one of lasc_torch's linear reducers, such as lt.PCA, or with none"
        )
    return frozen_copy(stage.to_module()).to(device, torch.float32)
