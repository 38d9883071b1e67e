"""Checking a detector on labelled images that lie as MVTec AD's do."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from sklearn.metrics import roc_auc_score
from torch import Tensor

from lasc_torch.data.folders import class_folders, find_images
from lasc_torch.tasks.defects.maps import enlarged
from lasc_torch.tasks.defects.metrics import PixelCurves

GOOD = "good"
_LAYOUT = "test/good and a folder test/KIND for each kind of defect"


def good_images(paths: Sequence[Path]) -> list[Path]:
    """The images at or below `paths`. A folder that holds a `good` one beside others is refused."""
    images = []
    for path in paths:
        found = find_images([path])
        in_good = [image for image in found if GOOD in image.relative_to(path).parts[:-1]]
        if 0 < len(in_good) < len(found):
            suggested = next((image for image in in_good if image.parent.parent.name == "train"), in_good[0])
            raise ValueError(
                f"{path} holds other images beside those in folders named {GOOD!r}, and all would be learnt "
                f"as good; give only folders of good images, such as {suggested.parent}"
            )
        images += found
    return images


@dataclass(frozen=True)
class LabelledImages:
    """Good and defective images.

    Attributes:
        paths: The images.
        kinds: For each, `"good"` or the kind of its defect.
        masks: The file that marks a defective image's pixels, by the image's path. It may be empty.
    """

    paths: list[Path]
    kinds: list[str]
    masks: dict[Path, Path]

    @classmethod
    def find(cls, folder: Path, with_masks: bool = True) -> Self:
        """List `test/good`, `test/KIND` and `ground_truth/KIND`. `folder` holds `test`, or is it."""
        test = folder / "test" if (folder / "test").is_dir() else folder
        if not (test / GOOD).is_dir():
            raise FileNotFoundError(f"there is no folder {test / GOOD}; give a folder that holds {_LAYOUT}")
        paths, kinds = class_folders(test)
        if GOOD not in kinds:
            raise ValueError(f"there are no images in {test / GOOD}; give a folder that holds {_LAYOUT}")
        defective = [path for path, kind in zip(paths, kinds, strict=True) if kind != GOOD]
        return cls(paths, kinds, _find_masks(defective, test) if with_masks else {})

    @property
    def is_defective(self) -> NDArray[np.bool_]:
        """For each image, whether it has a defect."""
        return np.array(self.kinds) != GOOD

    def select(self, rows: Sequence[int]) -> Self:
        """The images at these rows."""
        return type(self)([self.paths[row] for row in rows], [self.kinds[row] for row in rows], self.masks)


def _find_masks(images: Sequence[Path], test: Path) -> dict[Path, Path]:
    """`test/crack/7.png` has the mask `ground_truth/crack/7_mask.png` or `7.png`, in any format."""
    root = test.resolve().parent / "ground_truth"
    if not root.is_dir() or not images:
        return {}
    by_name = {mask.relative_to(root).with_suffix(""): mask for mask in find_images([root])}
    masks = {}
    for image in images:
        name = image.relative_to(test).with_suffix("")
        mask = by_name.get(name.with_name(f"{name.name}_mask"), by_name.get(name))
        if mask is None:
            raise FileNotFoundError(
                f"{image} has no mask {root / name}_mask.png; add it, or move {root} away to go without masks"
            )
        masks[image] = mask
    return masks


def read_mask(path: Path) -> NDArray[np.bool_]:
    """Which pixels a mask marks, `(H, W)`: any but 0, or in a lossy JPEG those nearer to white."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
        if file.format == "JPEG":
            return np.asarray(image.convert("L")) > 127
        if len(image.getbands()) == 1:
            return np.asarray(image) != 0
        colours = np.asarray(image.convert("RGBA"))
    return colours[:, :, :3].any(2) & (colours[:, :, 3] > 0)


def _checked_mask(path: Path, height: int, width: int) -> NDArray[np.bool_]:
    mask = read_mask(path)
    if mask.shape != (height, width):
        raise ValueError(
            f"{path} is {mask.shape[1]} x {mask.shape[0]} pixels and its image is "
            f"{width} x {height}; give masks of their images' sizes"
        )
    if not mask.any():
        warnings.warn(f"the mask {path} marks no pixel", stacklevel=3)
    return mask


def pixel_curves(
    images: LabelledImages, maps: Sequence[Tensor], sizes: Sequence[tuple[int, int]]
) -> PixelCurves:
    """Count every pixel of every image, the good ones too.

    Args:
        images: They must have masks. One of another size than its image is refused.
        maps: Each one's coarse map.
        sizes: Each one's height and width.
    """
    curves = PixelCurves()
    for path, coarse, (height, width) in zip(images.paths, maps, sizes, strict=True):
        mask = np.zeros((height, width), bool)
        if path in images.masks:
            mask = _checked_mask(images.masks[path], height, width)
        curves.add(enlarged(coarse[None], height, width)[0].numpy(force=True), mask)
    return curves


def summarize(
    images: LabelledImages, scores: NDArray[np.floating], curves: PixelCurves | None
) -> dict[str, Any]:
    """The figures of an evaluation. One that the images cannot give is NaN.

    Args:
        images: The images that were scored.
        scores: Each one's peak heat, where 1 is the threshold.
        curves: Their pixels' counts, if there are masks.
    """
    is_defective = images.is_defective
    is_flagged = scores > 1
    has_both = is_defective.any() and not is_defective.all()
    flags_by_kind = defaultdict(list)
    for kind, flagged in zip(images.kinds, is_flagged.tolist(), strict=True):
        flags_by_kind[kind].append(flagged)
    return {
        "images": len(scores),
        "good": int((~is_defective).sum()),
        "defective": int(is_defective.sum()),
        "image_auroc": float(roc_auc_score(is_defective, scores)) if has_both else np.nan,
        "pixel_auroc": curves.auroc() if curves else np.nan,
        "aupro": curves.aupro() if curves else np.nan,
        "false_alarms": int(is_flagged[~is_defective].sum()),
        "false_alarm_rate": _share(is_flagged[~is_defective]),
        "misses": int((~is_flagged[is_defective]).sum()),
        "miss_rate": _share(~is_flagged[is_defective]),
        "kinds": [
            {"kind": kind, "images": len(flags), "flagged": sum(flags)}
            for kind, flags in flags_by_kind.items()
        ],
    }


def _share(is_so: NDArray[np.bool_]) -> float:
    return float(is_so.mean()) if len(is_so) else np.nan
