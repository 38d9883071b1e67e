"""Finding and reading the masks that mark the pixels of defects."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from lasc_torch.data.faults import InputsError
from lasc_torch.data.folders import find_images
from lasc_torch.data.images.image import UnreadableImageError, naming

# Labels count up from 1 or are spread over the range. Only a codec or a resize puts a 1 beside a 255.
_LEAST_SMUDGED_PEAK = 64
_FAINT_SHARE = 1 / 16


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


def read_mask(path: Path) -> NDArray[np.bool_]:
    """Which pixels a mask marks, `(H, W)`: any but 0, or if it was ever a JPEG, those nearer to its peak."""
    with naming(f"the mask {path}"), Image.open(path) as file:
        levels = _levels(ImageOps.exif_transpose(file))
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
