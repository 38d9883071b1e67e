"""Finding and reading the masks that mark the pixels of defects, or those to inspect."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from lasc_torch.data.faults import InputsError
from lasc_torch.data.folders import find_images
from lasc_torch.data.images.image import ImageLike, UnreadableImageError, is_path, naming
from lasc_torch.learning.estimator import as_numpy

# Labels count up from 1 or are spread over the range. Only a codec or a resize puts a 1 beside a 255.
_LEAST_SMUDGED_PEAK = 64
_FAINT_SHARE = 1 / 16
_LEAST_REGION = 1e-3
_MOST_STRETCH = 1.15
_MOST_REGION_SIDE = 1024


def find_masks(images: Sequence[Path], test: Path) -> dict[Path, list[Path]]:
    """`test/crack/7.png` has `ground_truth/crack/7_mask.png`, `7.png` or all in `7/`, in any format."""
    root = test.resolve().parent / "ground_truth"
    if not root.is_dir() or not images:
        return {}
    by_name, by_folder = {}, defaultdict(list)
    for mask in find_images([root]):
        by_name[mask.relative_to(root).with_suffix("")] = [mask]
        by_folder[mask.relative_to(root).parent].append(mask)
    masks = {}
    for image in images:
        name = image.relative_to(test).with_suffix("")
        masks[image] = (
            by_name.get(name.with_name(f"{name.name}_mask")) or by_name.get(name) or by_folder[name]
        )
        if not masks[image]:
            raise FileNotFoundError(
                f"{image} has no mask {root / name}_mask.png; add it, or move {root} away to go without masks"
            )
    return masks


def read_mask(path: str | os.PathLike[str]) -> NDArray[np.bool_]:
    """Which pixels a mask marks, `(H, W)`: any but 0, or if it was ever a JPEG, those nearer to its peak."""
    with naming(f"the mask {os.fspath(path)}"), Image.open(path) as file:
        return _marked(file)


def read_region(region: ImageLike, sizes: Sequence[tuple[int, int]]) -> Tensor:
    """The pixels to inspect in frames of about these sizes, as booleans of at most 1,024 a side."""
    if is_path(region):
        marked = read_mask(region)
    elif isinstance(region, Image.Image):
        marked = _marked(region)
    else:
        marked = _non_zero(np.asarray(as_numpy(region)))
    height, width = marked.shape
    if marked.mean() < _LEAST_REGION:
        raise ValueError("the region marks next to no pixels; make those to inspect white, or non-zero")
    frame_height, frame_width = np.median(sizes, 0)
    if abs(math.log(height / width * frame_width / frame_height)) > math.log(_MOST_STRETCH):
        raise ValueError(
            f"the region is {width} x {height} pixels and the images are {frame_width:.0f} x "
            f"{frame_height:.0f}; give one of their shape"
        )
    shrink = min(1, _MOST_REGION_SIDE / max(height, width))
    shape = [math.ceil(shrink * side) for side in marked.shape]
    return F.interpolate(torch.from_numpy(marked)[None, None].float(), shape, mode="area")[0, 0] > 0.5


def _non_zero(levels: NDArray[Any]) -> NDArray[np.bool_]:
    has_channels = levels.ndim == 3 and min(levels.shape) <= 4
    if levels.dtype.kind not in "biuf" or not levels.size or not (levels.ndim == 2 or has_channels):
        raise ValueError(f"the region must be an image or an array (H, W); got {levels.dtype} {levels.shape}")
    if levels.ndim == 2:
        return levels != 0
    marked = np.moveaxis(levels, int(np.argmin(levels.shape)), 2) != 0
    has_alpha = marked.shape[2] in (2, 4)
    return marked[:, :, :-1].any(2) & marked[:, :, -1] if has_alpha else marked.any(2)


def _marked(image: Image.Image) -> NDArray[np.bool_]:
    levels = _levels(ImageOps.exif_transpose(image))
    peak = levels.max()
    is_smudged = peak >= _LEAST_SMUDGED_PEAK and levels[levels > 0].min() <= _FAINT_SHARE * peak
    return levels > peak / 2 if is_smudged else levels != 0


def _levels(image: Image.Image) -> NDArray[np.number]:
    if len(image.getbands()) == 1 and image.mode != "P":
        return np.asarray(image)
    colours = np.asarray(image.convert("RGBA"))
    levels = colours[:, :, :3].max(2) * (colours[:, :, 3] > 0)
    # A palette need not show its label 0 as black.
    is_on_black = levels.min() < _FAINT_SHARE * levels.max()
    return np.asarray(image) if image.mode == "P" and not is_on_black else levels


def require_usable(
    images: Sequence[Path], masks: Mapping[Path, Sequence[Path]], sizes: Sequence[tuple[int, int]]
) -> None:
    """Name, in one error, each image with a mask that cannot be read or with masks that mark nothing."""
    faults = {}
    for row, (image, size) in enumerate(zip(images, sizes, strict=True)):
        try:
            if image in masks and not joined_mask(masks[image], *size).any():
                faults[row] = f"the mask {masks[image][0]} marks no pixel of a defective image"
        except UnreadableImageError as error:
            faults[row] = str(error)
    if faults:
        raise InputsError.among(images, faults, "Mend them, or move ground_truth away to go without masks.")


def joined_mask(paths: Sequence[Path], height: int, width: int) -> NDArray[np.bool_]:
    """The pixels that any of an image's masks marks. One of another size is refused."""
    joined = np.zeros((height, width), bool)
    for path in paths:
        mask = read_mask(path)
        if mask.shape != joined.shape:
            raise ValueError(
                f"{path} is {mask.shape[1]} x {mask.shape[0]} pixels and its image is "
                f"{width} x {height}; give masks of their images' sizes"
            )
        joined |= mask
    return joined
