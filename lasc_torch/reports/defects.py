"""Heat maps laid over their images, and the page that shows the worst of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from lasc_torch._support.files import replacing
from lasc_torch.data.folders import below_shared_folder
from lasc_torch.reports import html
from lasc_torch.tasks.defects.detector import AnomalyDetector
from lasc_torch.tasks.defects.evaluation import LabelledImages
from lasc_torch.tasks.defects.inspection import EXCHANGED, TOO_SMALL, Inspection
from lasc_torch.tasks.defects.maps import enlarged

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# One scale for every image: at each heat, red, green, blue and opacity. The threshold is 1.
COLOUR_SCALE = {
    0.8: (255, 230, 80, 0.0),
    1.0: (255, 200, 30, 0.45),
    1.4: (240, 70, 30, 0.5),
    2.0: (200, 10, 90, 0.55),
    3.0: (110, 20, 190, 0.6),
}
BOX_COLOUR = (0, 255, 255)
_HOTTEST_WITHOUT_THRESHOLD = 2
_MOST_WORST_SHOWN = 24
_MOST_MISTAKES_SHOWN = 12


def overlay(pixels: Tensor, coarse_map: Tensor, with_line: bool = True) -> Tensor:
    """Colour an image by its heat, and draw a white line round whatever passes the threshold.

    Args:
        pixels: uint8, `(1 or 3, H, W)`.
        coarse_map: Its heat on any grid, `(h, w)`.
        with_line: Whether there is a threshold to draw.

    Returns:
        uint8, `(3, H, W)`.
    """
    heat = enlarged(coarse_map.cpu()[None], *pixels.shape[1:])
    *colours, opacity = (
        torch.from_numpy(np.interp(heat[0].numpy(), list(COLOUR_SCALE), channel)).float()
        for channel in zip(*COLOUR_SCALE.values(), strict=True)
    )
    blended = pixels.float().expand(3, -1, -1).lerp(torch.stack(colours), opacity)
    line_width = _line_width(pixels)
    is_near_defect = F.max_pool2d(heat, 2 * line_width + 1, stride=1, padding=line_width) > 1
    return blended.masked_fill(is_near_defect & (heat <= 1) & with_line, 255).round().to(torch.uint8)


def with_boxes(picture: Tensor, found: Inspection) -> Tensor:
    """A copy of a frame `(3, h, w)`, which may be scaled down, with a line round each defect's box."""
    image = Image.fromarray(picture.permute(1, 2, 0).numpy())
    scale = np.tile(np.divide(image.size, found.size[::-1]), 2)
    for defect in found.defects:
        left, top, right, bottom = np.round(scale * defect.box).tolist()
        corners = (left, top, max(left, right - 1), max(top, bottom - 1))
        ImageDraw.Draw(image).rectangle(corners, outline=BOX_COLOUR, width=_line_width(picture))
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def _line_width(pixels: Tensor) -> int:
    return max(1, math.isqrt(pixels[0].numel()) // 400)


def overlay_files(paths: Sequence[Path], folder: Path) -> list[Path]:
    """Where each image's overlay goes. Subfolders are kept, so that equal names do not collide."""
    return [folder / f"{name}.heat.png" for name in below_shared_folder(paths)]


@dataclass(frozen=True)
class Findings:
    """What a detector made of some image files.

    Attributes:
        detector: The fitted detector.
        paths: The images.
        inspections: Each one's, with its coarse map.
    """

    detector: AnomalyDetector
    paths: Sequence[Path]
    inspections: Sequence[Inspection]

    @property
    def scores(self) -> NDArray[np.float64]:
        """Each image's peak heat."""
        return np.array([found.score for found in self.inspections])

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """Each one's height and width."""
        return [found.size for found in self.inspections]

    @property
    def has_verdicts(self) -> bool:
        """Whether the detector has a threshold."""
        return not math.isnan(self.detector.threshold_)

    def select(self, rows: Sequence[int]) -> Self:
        """The findings at these rows."""
        paths = [self.paths[row] for row in rows]
        return replace(self, paths=paths, inspections=[self.inspections[row] for row in rows])

    def pictures(self, row: int, max_size: int | None) -> tuple[Tensor, Tensor]:
        """An image as the detector reads it, and with its heat and its boxes over it, in uint8."""
        pixels = self.detector._shown(self.paths[row], max_size)
        found = self.inspections[row]
        return pixels, with_boxes(overlay(pixels, found.heat * self._gain, self.has_verdicts), found)

    @cached_property
    def _gain(self) -> float:
        return 1.0 if self.has_verdicts else _HOTTEST_WITHOUT_THRESHOLD / (float(self.scores.max()) or 1)


def write_overlays(findings: Findings, folder: Path) -> None:
    """Write each image at its own size, with its heat over it, as a PNG file below `folder`."""
    for row, file in enumerate(overlay_files(findings.paths, folder)):
        _, picture = findings.pictures(row, None)
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as partial_file:
            Image.fromarray(picture.permute(1, 2, 0).numpy()).save(partial_file, "PNG", compress_level=1)


def write_report(
    path: Path,
    findings: Findings,
    truth: LabelledImages | None = None,
    figures: Mapping[str, Any] | None = None,
) -> None:
    """Write the page.

    Args:
        path: The file to write.
        findings: The scored images.
        truth: Their labels, if they are known. The page then shows the mistakes first.
        figures: What `summarize` gave for those labels.
    """
    scores = findings.scores
    has_verdicts = findings.has_verdicts
    is_flagged = np.array([bool(found.defective) for found in findings.inspections])
    is_defective = is_flagged if truth is None else truth.is_defective
    names = html.short_names(findings.paths)
    worst_first = np.argsort(-scores, kind="stable")

    def cards(rows: NDArray[np.intp], most: int) -> list[dict[str, Any]]:
        return [
            _card(findings, row)
            | {
                "name": names[findings.paths[row]],
                "kind": truth and truth.kinds[row],
                "is_wrong": is_miss[row] or is_false_alarm[row],
            }
            for row in rows[:most]
        ]

    is_miss = is_defective & ~is_flagged & has_verdicts
    is_false_alarm = is_flagged & ~is_defective
    labels = ("passed", "flagged") if truth is None else ("good", "defective")
    worst = cards(worst_first, _MOST_WORST_SHOWN)
    # With labels, a table stands beside the plot.
    plot_inches = 11.5 if truth is None else 8
    html.write_page(
        path,
        "defects.html",
        has_verdicts=has_verdicts,
        n_images=len(scores),
        n_flagged=int(is_flagged.sum()),
        highest_score=float(scores.max()),
        expected_false_alarm_rate=findings.detector.false_alarm_rate_,
        figures=figures,
        histogram=has_verdicts
        and html.plot_uri(partial(_draw_histogram, scores, is_defective, labels), plot_inches, 2.2),
        colour_scale=COLOUR_SCALE,
        short_reasons={EXCHANGED: "passes with red and blue exchanged", TOO_SMALL: "below the least area"},
        picture_shape=float(np.clip(np.median([card["shape"] for card in worst]), 0.5, 2)),
        worst=worst,
        misses=cards(worst_first[is_miss[worst_first]][::-1], _MOST_MISTAKES_SHOWN),
        false_alarms=cards(worst_first[is_false_alarm[worst_first]], _MOST_MISTAKES_SHOWN),
    )


def _card(findings: Findings, row: int) -> dict[str, Any]:
    pixels, coloured = findings.pictures(row, html.THUMBNAIL_SIZE)
    return {
        "pictures": [html.picture_uri(pixels), html.picture_uri(coloured)],
        "shape": pixels.shape[2] / pixels.shape[1],
        "found": findings.inspections[row],
    }


def _draw_histogram(
    scores: NDArray[np.float64], is_defective: NDArray[np.bool_], labels: tuple[str, str], axes: "Axes"
) -> None:
    from matplotlib.ticker import MaxNLocator

    # The threshold is an edge, so that no bar holds images from both of its sides.
    low = min(scores.min(), 0.9)
    high = max(scores.max(), 1.1)
    width = (high - low) / 50
    edges = 1 + width * np.arange(math.floor((low - 1) / width) - 1, math.ceil((high - 1) / width) + 2)
    # A bar takes in its left edge, and a score of just 1 passes.
    scores = np.nextafter(scores, 0)
    groups = [scores[~is_defective], scores[is_defective]]
    axes.hist(groups, edges.tolist(), stacked=True, color=[html.GOOD, html.BAD], label=labels, rwidth=0.88)
    axes.axvline(1, color=html.INK, linestyle="--", linewidth=1, label="threshold")
    axes.set(xlabel="score", ylabel="images")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
