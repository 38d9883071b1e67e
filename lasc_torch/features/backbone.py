"""Deep features: the activations of a frozen network."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lasc_torch._support import checks
from lasc_torch.backends.packing import shapes_of
from lasc_torch.bags import Bags
from lasc_torch.features import layers, networks
from lasc_torch.features.backbone_form import BackboneForm
from lasc_torch.features.base import Features, Images, check_images, places_by_key
from lasc_torch.features.quick_network import quick_outputs
from lasc_torch.ops.positions import map_positions
from lasc_torch.ops.resize import resize

MAX_IMAGE_SIDE = 4096
_MOST_IMAGES = 64
_MOST_PIXELS = 2**24
_PRECISIONS = ("auto", "float32", "bfloat16")
_MEASURED_IN_BFLOAT16 = ("resnet18.a1_in1k", "facebook/dinov2-small")


class PreferredSizes(tuple[int, ...]):
    """Sizes that are only a default, and give way to its own for a network that takes no other."""


DEFAULT_SIZES = PreferredSizes((192, 256, 384))


class _SizeError(ValueError):
    """The network fails on an image of some size."""


class Backbone(Features):
    """Descriptors from a frozen network: a feature map's pixels, or patch tokens, at several scales.

    Args:
        model: A timm name such as `"resnet18.a1_in1k"` or `"hf-hub:OWNER/NAME"`, a name such as
            `"torchvision/resnet18"`, a Hugging Face model's name or folder such as `"facebook/dinov2-small"`,
            or any module that takes `(B, 3, H, W)`. It is put in evaluation mode.
        layer: The submodule whose output is taken; the rest of the network is not run. The default is
            the last stage that gives a map or tokens. Class tokens are dropped. Several layers
            are brought to the finest of their grids, and their channels joined.
        sizes: Each image is resized to each of these sides, in whole patches for a transformer. By
            default, a network that takes only one size gets that. The attribute holds those in use.
        keep_aspect: Resize the longer side to the size, where the default makes a square.
        mean: Subtracted from the pixels. The default is what the model was trained with, or ImageNet's.
        std: Divides the pixels. The default comes from the same place as that of `mean`.
        pretrained: Download a named model's weights.
        window: Average each layer's map over a square of this odd side, so that a descriptor sees more.
        unit_length: Scale each descriptor to length 1.
        facet: `"token"` takes the layer's output. `"query"`, `"key"` and `"value"` take that projection
            of the last attention within the layer, or within the whole model if no layer is named.
        half_precision: On a GPU, run the network in float16. The descriptors still come as float32.
        class_token: Append the class token of the last of the layers to every descriptor.
        precision: `"bfloat16"` runs a copy of the network with its batch norms folded: in bfloat16 where the
            device has instructions for that, and elsewhere in float32. The weights that are held and saved,
            and the descriptors, stay float32. `"auto"` is that for the detector's ResNet-18 and the index's
            DINOv2-small, with which it was measured, and `"float32"` for any other network.

    Attributes:
        out_features: The descriptors' dimension, D.
        patch_size: The side of a transformer's patches, or None for a network that cuts none.

    Example:
        >>> network = nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.Conv2d(8, 16, 2, stride=2))
        >>> features = Backbone(network, layer=("0", "1"), sizes=(32,), window=3)
        >>> features([torch.rand(3, 50, 70)])[0].shape  # 8 x 8 places, 8 + 16 channels
        torch.Size([64, 24])
    """

    _form = BackboneForm()

    def __init__(
        self,
        model: str | nn.Module = "resnet18.a1_in1k",
        layer: str | Sequence[str] | None = None,
        sizes: Sequence[int] = DEFAULT_SIZES,
        *,
        keep_aspect: bool = False,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        pretrained: bool = True,
        window: int = 1,
        unit_length: bool = False,
        facet: str = "token",
        half_precision: bool = False,
        class_token: bool = False,
        precision: str = "float32",
    ) -> None:
        super().__init__()
        checks.integer("the number of sizes", len(sizes), 1, 32)
        self.sizes = tuple(checks.integer("a size", size, 8, MAX_IMAGE_SIDE) for size in sizes)
        self.keep_aspect = keep_aspect
        self.window = checks.integer("window", window, 1, 99)
        if self.window % 2 == 0:
            raise ValueError(f"window must be odd, so that it has a middle; got {window}")
        self.unit_length = unit_length
        self.facet = checks.one_of("facet", facet, layers.FACETS)
        self.half_precision = half_precision
        self.class_token = class_token
        self.precision = checks.one_of("precision", precision, _PRECISIONS)

        self.name = model if isinstance(model, str) else None
        self.model = networks.download(model, pretrained) if isinstance(model, str) else model
        self.model.eval()
        if mean is None or std is None:
            statistics = networks.pixel_statistics(self.name, self.model)
            mean = statistics["mean"] if mean is None else mean
            std = statistics["std"] if std is None else std
        self.mean = tuple(mean)
        self.std = tuple(std)
        if len(self.mean) != 3 or len(self.std) != 3 or 0 in self.std:
            raise ValueError(f"mean and std must be three numbers each, and no std 0; got {mean} and {std}")

        self.patch_size = networks.patch_size(self.model)
        self._map_shapes: dict[tuple[int, int], torch.Size] = {}
        choices = [tuple(map(self._in_whole_patches, self.sizes)), self.sizes]
        if isinstance(sizes, PreferredSizes):
            choices.append((networks.training_size(self.model),))
        *better, last = dict.fromkeys(choices)
        for choice in better:
            with suppress(_SizeError):
                self._read_from(layer, choice)
                return
        self._read_from(layer, last)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments by name. `"model"` is the network's name, or None if it has none."""
        names = ["layer", "sizes", "keep_aspect", "mean", "std"]
        names += ["window", "unit_length", "facet", "half_precision", "class_token", "precision"]
        return {"model": self.name} | {name: getattr(self, name) for name in names}

    def with_settings(self, **changes: Any) -> Self:
        """A backbone like this one but for some arguments of the constructor.

        Args:
            **changes: The new values. Unless `model` is among them, the network is copied, and nothing is
                downloaded. Another model brings its own default layer, mean and deviation.

        Returns:
            The new backbone.
        """
        settings = self.settings()
        if "model" in changes and changes["model"] != self.name:
            settings.update(layer=None, mean=None, std=None, sizes=PreferredSizes(self.sizes))
            return type(self)(**settings | changes)
        settings.update(changes, model=copy.deepcopy(self.model))
        backbone = type(self)(**settings)
        backbone.name = self.name
        return backbone

    def _channels(self) -> list[tuple[int, int]]:
        """Where the channels of each layer start and end, and then those of any class token."""
        side = min(self.sizes)
        with self._blank_image(side, side) as image:
            widths = [feature_map.shape[1] for feature_map in self._layer_maps(image, is_quick=False)]
        return list(pairwise(accumulate(widths, initial=0)))

    def _has_class_token(self) -> bool:
        side = min(self.sizes)
        with self._blank_image(side, side) as image:
            output = layers.read_outputs(self.model, image, self._taps)[-1]
        return layers.class_token(output, self._taps[-1], (side, side), self.patch_size) is not None

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, as the network is frozen.

        Args:
            mode: It changes nothing.

        Returns:
            This backbone.
        """
        return super().train(False)

    def forward(self, images: Images) -> Bags:
        """Describe the images 64 at a time, and fewer if they are large or the memory runs out.

        Args:
            images: `(B, 1|3, H, W)`, or a list of `(1|3, H, W)` of any sizes; uint8, or floats in [0, 1].

        Returns:
            A bag for each image, with positions.
        """
        if torch.compiler.is_compiling() or not isinstance(images, Tensor | Sequence):
            return super().forward(images)
        check_images(images)
        size = min(_MOST_IMAGES, 1 + _MOST_PIXELS // max(self.sizes) ** 2)
        parts: list[Bags] = []
        n_done = 0
        while n_done < len(images) or not parts:
            some = images[n_done : n_done + size]
            try:
                parts.append(super().forward(some))
                n_done += size
            except torch.OutOfMemoryError:
                if len(some) <= 1:
                    raise
                size = len(some) // 2
        return Bags.cat(parts)

    def _prepared_by_shape(self, images: Sequence[Tensor]) -> list[tuple[list[int], Tensor]]:
        if getattr(self.prepare, "__func__", None) is not Backbone.prepare:
            return super()._prepared_by_shape(images)
        groups = places_by_key(
            tuple(self._shape_at(max(self.sizes), *shape[1:])) for shape in shapes_of(images)
        )
        return [
            (places, resize(images if len(groups) == 1 else [images[place] for place in places], *shape))
            for shape, places in groups.items()
        ]

    def prepare(self, images: Tensor) -> Tensor:
        return self._resized(images, max(self.sizes)).expand(-1, 3, -1, -1)

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.feature_maps(images)
        values = torch.cat([feature_map.flatten(2).mT for feature_map in maps], 1)
        return values, torch.cat([map_positions(feature_map) for feature_map in maps])

    def grids(self, height: int, width: int) -> list[tuple[int, int]] | None:
        if type(self).describe is not Backbone.describe:
            return None
        shapes = [self._map_shape(*self._shape_at(size, height, width)) for size in self.sizes]
        return [(rows, columns) for _, rows, columns in shapes]

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """The descriptors, each in its place on a grid.

        Args:
            images: What `prepare` returns: floats in [0, 1], `(B, 3, H, W)`.

        Returns:
            One map `(B, D, rows, columns)` for each of the sizes.
        """
        statistics = torch.tensor([self.mean, self.std], dtype=images.dtype, device="cpu")
        mean, std = statistics.to(images.device, non_blocking=True).view(2, 3, 1, 1)
        standardized = (images - mean) / std
        return [self._feature_map(self._resized(standardized, size), self._is_quick) for size in self.sizes]

    @property
    def _is_quick(self) -> bool:
        if checks.one_of("precision", self.precision, _PRECISIONS) == "auto":
            return self.name in _MEASURED_IN_BFLOAT16
        return self.precision == "bfloat16"

    def _feature_map(self, images: Tensor, is_quick: bool) -> Tensor:
        joined = self._joined(self._layer_maps(images, is_quick))
        return F.normalize(joined, dim=1) if self.unit_length else joined

    def _joined(self, maps: list[Tensor]) -> Tensor:
        return _on_one_grid([self._windowed(feature_map) for feature_map in maps])

    def _windowed(self, feature_map: Tensor) -> Tensor:
        if self.window == 1:
            return feature_map
        return F.avg_pool2d(feature_map, self.window, 1, self.window // 2, count_include_pad=False)

    @torch.no_grad()
    def _outputs(self, images: Tensor, is_quick: bool) -> list[Tensor]:
        dtype = next(self.model.parameters(), images).dtype
        images = images.to(dtype).contiguous(memory_format=torch.channels_last)
        if self.half_precision and images.device.type == "cuda":
            with torch.autocast("cuda", torch.float16):
                return [output.float() for output in layers.read_outputs(self.model, images, self._taps)]
        if is_quick and dtype == torch.float32 and not torch.compiler.is_compiling():
            return quick_outputs(self.model, images, self._taps)
        return layers.read_outputs(self.model, images, self._taps)

    def _layer_maps(self, images: Tensor, is_quick: bool) -> list[Tensor]:
        outputs = self._outputs(images, is_quick)
        image_shape = images.shape[2:]
        maps = [
            layers.as_feature_map(output, tap, image_shape, self.patch_size)
            for output, tap in zip(outputs, self._taps, strict=True)
        ]
        if not self.class_token:
            return maps
        token = layers.class_token(outputs[-1], self._taps[-1], image_shape, self.patch_size)
        if token is None:
            raise ValueError(f"the layer {self._taps[-1].module!r} gives no class token; drop class_token")
        return [*maps, token[:, :, None, None].expand_as(maps[-1])]

    def _resized(self, images: Tensor, size: int) -> Tensor:
        shape = self._shape_at(size, *images.shape[2:])
        if list(images.shape[2:]) == shape:
            return images
        return F.interpolate(images, shape, mode="bilinear", antialias=True)

    def _shape_at(self, size: int, height: int, width: int) -> list[int]:
        if not self.keep_aspect:
            return [size, size]
        # Sides go in coarse steps, which leaves few distinct shapes to batch.
        step = 14 if size % 14 == 0 and size % 32 != 0 else 32
        if self.patch_size and step % self.patch_size != 0:
            step = self.patch_size
        longer = max(height, width)
        return [max(1, round(side * size / longer / step)) * step for side in (height, width)]

    def _in_whole_patches(self, size: int) -> int:
        patch = self.patch_size or 1
        return max(1, round(size / patch)) * patch

    def _read_from(self, layer: str | Sequence[str] | None, sizes: tuple[int, ...]) -> None:
        """Find the layers, and meet now any size that the network refuses."""
        self.sizes = sizes
        if layer is None:
            layer = self._default_layer()
        self.layer = layer if isinstance(layer, str) else tuple(layer)
        self._taps = self._find_taps()
        for size in sizes:
            self.out_features, _, _ = self._map_shape(*self._shape_at(size, size, size))

    def _default_layer(self) -> str:
        if self.facet != "token":
            return ""
        side = min(self.sizes)
        with self._blank_image(side, side) as image:
            return layers.last_spatial_layer(self.model, image)

    def _find_taps(self) -> list[layers.Tap]:
        names = [self.layer] if isinstance(self.layer, str) else self.layer
        checks.integer("the number of layers", len(names), 1, 64)
        taps = [layers.find_tap(self.model, name, self.facet) for name in names]
        side = min(self.sizes)
        with self._blank_image(side, side) as image:
            outputs = layers.read_outputs(self.model, image, taps)
        # The map of a square image is square, which shows where the channels are.
        return [
            tap._replace(channels_last=output.ndim == 4 and output.shape[2] != output.shape[3])
            for tap, output in zip(taps, outputs, strict=True)
        ]

    def _map_shape(self, height: int, width: int) -> torch.Size:
        """`(D, rows, columns)` for an input of this shape, which the network is tried on once."""
        if (height, width) not in self._map_shapes:
            with self._blank_image(height, width) as image:
                self._map_shapes[height, width] = self._feature_map(image, is_quick=False).shape[1:]
        return self._map_shapes[height, width]

    @contextmanager
    def _blank_image(self, height: int, width: int) -> Iterator[Tensor]:
        """An image to try the network on, and a clear error if the network fails on it."""
        parameter = next(self.model.parameters(), torch.zeros(()))
        try:
            with torch.no_grad():
                yield parameter.new_zeros(1, 3, height, width)
        except (RuntimeError, AssertionError, layers.NetworkError) as error:
            own = networks.training_size(self.model)
            remedy = "choose other sizes" if own == height else f"try {own}, which it was made for"
            raise _SizeError(
                f"the model does not take images of size {height}; {remedy} ({error})"
            ) from error


def _on_one_grid(maps: list[Tensor]) -> Tensor:
    """Join the channels of `(B, D, rows, columns)` maps, on the finest of their grids."""
    if len(maps) == 1:
        return maps[0]
    finest = max(tuple(feature_map.shape[2:]) for feature_map in maps)
    resized = [m if m.shape[2:] == finest else F.interpolate(m, finest, mode="bilinear") for m in maps]
    return torch.cat(resized, 1)
