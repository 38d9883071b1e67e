"""Deep features: the activations of one layer of a frozen network."""

import re
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lasc_torch._support import checks
from lasc_torch.features.base import Features
from lasc_torch.ops.positions import map_positions

MAX_IMAGE_SIDE = 4096
_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_PATCH_SIZES = (16, 14, 8, 32, 4)
_MOST_PREFIX_TOKENS = 8


class _LayerReachedError(Exception):
    """Carries a layer's output past the rest of the network."""


def _named_model(name: str, pretrained: bool) -> nn.Module:
    # Plain names only: timm's "hf-hub:" and "local-dir:" would let a model file choose other files.
    match = re.fullmatch(r"(?:(timm|torchvision)/)?(\w[\w.-]*)", name)
    if not match:
        raise ValueError(f"{name!r} is no model name; try 'resnet18.a1_in1k' or 'torchvision/resnet18'")
    library, name = match.groups()
    try:
        if library == "torchvision":
            from torchvision import models

            if name not in models.list_models(models):
                raise ValueError(f"torchvision has no classification model {name!r}")
            model: nn.Module = models.get_model(name, weights="DEFAULT" if pretrained else None)
            return model
        import timm
    except ImportError as error:
        raise ImportError(f"models by name need the extra 'timm': pip install '.[timm]' ({error})") from error
    if not timm.is_model(name):
        raise ValueError(f"timm has no model {name!r}; timm.list_models() names them")
    any_size = name.startswith(("vit_", "deit", "eva"))
    options: dict[str, Any] = {"dynamic_img_size": True} if any_size else {}
    return timm.create_model(name, pretrained=pretrained, **options)


def _as_map(output: Tensor, height: int, width: int, channels_last: bool) -> Tensor:
    if output.ndim == 4:
        return output.permute(0, 3, 1, 2) if channels_last else output
    for patch in _PATCH_SIZES if output.ndim == 3 else ():
        grid = height // patch, width // patch
        n_prefix = output.shape[1] - grid[0] * grid[1]
        if 0 <= n_prefix <= _MOST_PREFIX_TOKENS:
            return output[:, n_prefix:].mT.unflatten(2, grid)
    raise ValueError(
        f"the layer gives shape {tuple(output.shape)}, which is neither a feature map nor a grid of "
        "patch tokens; choose another layer"
    )


class Backbone(Features):
    """Descriptors from a frozen network: a feature map's pixels, or patch tokens, at several scales.

    Args:
        model: Any module that takes `(B, 3, H, W)`, a timm name such as `"resnet18.a1_in1k"`, or
            `"torchvision/resnet18"`. It is put in evaluation mode.
        layer: The submodule whose output is taken; the rest of the network is not run. The default
            is the last top-level one that gives a map or tokens. Class tokens are dropped.
        sizes: Each image is resized to each of these sides.
        keep_aspect: Resize the longer side to the size, where the default makes a square.
        mean: Subtracted from the pixels. The default is the timm model's, or ImageNet's.
        std: Divides the pixels. Likewise.
        pretrained: Download a named model's weights.
    """

    def __init__(
        self,
        model: str | nn.Module = "resnet18.a1_in1k",
        layer: str | None = None,
        sizes: Sequence[int] = (192, 256, 384),
        *,
        keep_aspect: bool = False,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        pretrained: bool = True,
    ) -> None:
        super().__init__()
        checks.integer("the number of sizes", len(sizes), 1, 32)
        self.sizes = tuple(checks.integer("a size", size, 8, MAX_IMAGE_SIDE) for size in sizes)
        self.keep_aspect = keep_aspect
        self.name = model if isinstance(model, str) else None
        self.model = (_named_model(model, pretrained) if isinstance(model, str) else model).eval()
        config = getattr(self.model, "pretrained_cfg", {})
        self.mean = tuple(config.get("mean", _IMAGENET[0]) if mean is None else mean)
        self.std = tuple(config.get("std", _IMAGENET[1]) if std is None else std)
        side = min(self.sizes)
        probe = next(self.model.parameters(), torch.zeros(())).new_zeros(1, 3, side, side)
        self.layer = self._last_spatial_layer(probe) if layer is None else layer
        if self.layer not in dict(self.model.named_modules()):
            children = ", ".join(name for name, _ in self.model.named_children())
            raise ValueError(f"the model has no layer {layer!r}; its top-level layers are {children}")
        output = self._run(probe)
        self._channels_last = output.ndim == 4 and output.shape[2] != output.shape[3]
        self.out_features = _as_map(output, side, side, self._channels_last).shape[1]

    def settings(self) -> dict[str, Any]:
        names = ("layer", "sizes", "keep_aspect", "mean", "std")
        return {"model": self.name} | {name: getattr(self, name) for name in names}

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def _last_spatial_layer(self, probe: Tensor) -> str:
        spatial = []

        def note(name: str, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim > 2 and output.shape[2] > 1:
                spatial.append(name)

        layers = [*self.model.named_children(), ("", self.model)]
        hooks = [
            layer.register_forward_hook(lambda _, __, output, name=name: note(name, output))
            for name, layer in layers
            if "pool" not in name or isinstance(layer, nn.Sequential)
        ]
        try:
            self.model(probe)
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"the model does not take images of size {min(self.sizes)}: {error}") from error
        finally:
            for hook in hooks:
                hook.remove()
        if not spatial:
            raise ValueError("no top-level layer gives a feature map or tokens; name one with layer=")
        return spatial[-1]

    @torch.no_grad()
    def _run(self, images: Tensor) -> Tensor:
        def stop(_: nn.Module, __: Any, output: Tensor) -> None:
            raise _LayerReachedError(output)

        with self.model.get_submodule(self.layer).register_forward_hook(stop):
            try:
                self.model(images)
            except _LayerReachedError as reached:
                output: Tensor = reached.args[0]
                return output
        raise ValueError(f"the model never calls its layer {self.layer!r}; choose another")

    def _resized(self, images: Tensor, size: int) -> Tensor:
        shape = [size, size]
        if self.keep_aspect:
            # Whole patches for any transformer, and few distinct shapes to batch.
            unit = 14 if size % 14 == 0 and size % 32 else 32
            longer = max(images.shape[2:])
            shape = [max(1, round(side * size / longer / unit)) * unit for side in images.shape[2:]]
        return F.interpolate(images, shape, mode="bilinear", antialias=True)

    def prepare(self, images: Tensor) -> Tensor:
        return self._resized(images, max(self.sizes)).expand(-1, 3, -1, -1)

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        mean, std = (images.new_tensor(t).view(3, 1, 1) for t in (self.mean, self.std))
        images = (images - mean) / std
        maps = []
        for size in self.sizes:
            scaled = self._resized(images, size).contiguous(memory_format=torch.channels_last)
            output = self._run(scaled.to(next(self.model.parameters(), scaled).dtype))
            maps.append(_as_map(output, scaled.shape[2], scaled.shape[3], self._channels_last))
        values = torch.cat([feature_map.flatten(2).mT for feature_map in maps], 1)
        return values, torch.cat([map_positions(feature_map) for feature_map in maps])
