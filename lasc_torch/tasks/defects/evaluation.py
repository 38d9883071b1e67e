"""Checking a detector on labelled images that lie as MVTec AD's do."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch.data.folders import class_folders
from lasc_torch.learning.metrics import auroc
from lasc_torch.tasks.defects.folders import is_named_good
from lasc_torch.tasks.defects.maps import enlarged
from lasc_torch.tasks.defects.masks import find_masks, joined_mask
from lasc_torch.tasks.defects.metrics import PixelCurves

_LAYOUT = "test/good or test/OK, and a folder test/KIND for each kind of defect"


@dataclass(frozen=True)
class LabelledImages:
    """Good and defective images.

    Attributes:
        paths: The images.
        kinds: For each its folder's name, which says that it is good or else is the kind of its defect.
        masks: The files that mark a defective image's pixels, by the image's path. It may be empty.
    """

    paths: list[Path]
    kinds: list[str]
    masks: dict[Path, list[Path]]

    @classmethod
    def find(cls, folder: Path, with_masks: bool = True) -> Self:
        """List `test/good`, `test/KIND` and `ground_truth/KIND`. `folder` holds `test`, or is it."""
        test = folder / "test" if (folder / "test").is_dir() else folder
        if not any(is_named_good(each.name) for each in test.glob("*/")):
            raise FileNotFoundError(f"there is no folder {test / 'good'}; give a folder that holds {_LAYOUT}")
        images = cls(*class_folders(test), {})
        if images.is_defective.all():
            raise ValueError(f"there are no good images in {test}; give a folder that holds {_LAYOUT}")
        if with_masks:
            images.masks.update(find_masks(list(compress(images.paths, images.is_defective)), test))
        return images

    @property
    def is_defective(self) -> NDArray[np.bool_]:
        """For each image, whether it has a defect."""
        return np.array([not is_named_good(kind) for kind in self.kinds], bool)

    def select(self, rows: Sequence[int]) -> Self:
        """The images at these rows."""
        return type(self)([self.paths[row] for row in rows], [self.kinds[row] for row in rows], self.masks)


def unseen_rows(
    fingerprints: Sequence[NDArray[np.uint8]], seen: NDArray[np.uint8], images: LabelledImages
) -> list[int]:
    """The rows to judge a detector by: of exact copies the first, and no good image that it has `seen`."""
    known = {(bytes(each), False) for each in seen}
    rows = []
    for row, key in enumerate(zip(map(bytes, fingerprints), images.is_defective.tolist(), strict=True)):
        if key not in known:
            known.add(key)
            rows.append(row)
    return rows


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
    for path, coarse, size in zip(images.paths, maps, sizes, strict=True):
        mask = joined_mask(images.masks.get(path, []), *size)
        curves.add(enlarged(coarse[None], *size)[0].numpy(force=True), mask)
    return curves


def summarize(
    images: LabelledImages,
    scores: NDArray[np.floating],
    curves: PixelCurves | None,
    has_verdicts: bool = True,
) -> dict[str, Any]:
    """The figures of an evaluation. One that the images cannot give is NaN.

    Args:
        images: The images that were scored.
        scores: Each one's peak heat, where 1 is the threshold.
        curves: Their pixels' counts, if there are masks.
        has_verdicts: Whether the detector has a threshold.
    """
    is_defective = images.is_defective
    is_flagged = scores > 1
    flags_by_kind = defaultdict(list)
    for kind, flagged in zip(images.kinds, is_flagged.tolist(), strict=True):
        flags_by_kind[kind].append(flagged)

    def count(is_so: Sequence[bool] | NDArray[np.bool_]) -> float:
        return int(np.sum(is_so)) if has_verdicts else np.nan

    def share(is_so: NDArray[np.bool_]) -> float:
        return count(is_so) / len(is_so) if len(is_so) else np.nan

    return {
        "images": len(scores),
        "good": int((~is_defective).sum()),
        "defective": int(is_defective.sum()),
        "image_auroc": auroc(is_defective, scores),
        "pixel_auroc": curves.auroc() if curves else np.nan,
        "aupro": curves.aupro() if curves else np.nan,
        "false_alarms": count(is_flagged[~is_defective]),
        "false_alarm_rate": share(is_flagged[~is_defective]),
        "misses": count(~is_flagged[is_defective]),
        "miss_rate": share(~is_flagged[is_defective]),
        "kinds": [
            {"kind": kind, "images": len(flags), "flagged": count(flags)}
            for kind, flags in flags_by_kind.items()
        ],
    }
