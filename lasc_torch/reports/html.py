"""Pages of HTML that need no other file, and in which users' text stays text.

A page is a Jinja template in `templates/` that extends `base.html`. Its pictures are data URIs.
"""

import base64
import io
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import torch
from PIL import Image
from torch import Tensor

from lasc_torch import __version__
from lasc_torch._support.files import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

THUMBNAIL_SIZE = 320

# The colours of `base.html`, for plots and overlays that are to match it.
INK = "#1c2330"
MUTED = "#667085"
ACCENT = "#2f5fd0"
GOOD = "#177a4c"
BAD = "#c9372c"
# For attributions. They stay apart for readers who cannot tell red from green.
ORANGE = "#f2590d"
BLUE = "#1668e3"

_PLOT_STYLE: dict[Any, Any] = {
    # Names such as "$x$" are to be shown as they are.
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
}


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill a template, with every value escaped, and write the page atomically.

    Args:
        path: The file to write.
        template: A file's name in `templates/`. It may use the filters `percent` and `number`.
        **values: The names that the template uses. One that is missing is an error.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lasc_torch.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=_percent, number=_number)
    page = environment.get_template(template).render(version=__version__, **values)
    with replacing(path) as partial:
        # A file's name need not be valid text, but the page must be.
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")


def short_names(files: Sequence[Any]) -> dict[Any, Path]:
    """Each file's path from the folder that holds them all. Pages are passed on, and show no home folder."""
    paths = [Path(os.path.abspath(file)) for file in files]
    if not paths:
        return {}
    shared = Path(os.path.commonpath({path.parent for path in paths}))
    home = Path(os.path.expanduser("~"))
    start = home if home.is_relative_to(shared) else shared
    return {
        file: path.relative_to(start if path.is_relative_to(start) else shared)
        for file, path in zip(files, paths, strict=True)
    }


def picture_uri(pixels: Tensor, max_size: int = THUMBNAIL_SIZE) -> str:
    """An image as the `src` of an `<img>`.

    Args:
        pixels: `(1 or 3, H, W)`, as uint8 or as floats in [0, 1].
        max_size: A larger image is scaled down to this longer side.
    """
    if pixels.is_floating_point():
        pixels = (255 * pixels.clamp(0, 1)).round().to(torch.uint8)
    picture = Image.fromarray(pixels.expand(3, -1, -1).permute(1, 2, 0).numpy(force=True))
    picture.thumbnail((max_size, max_size))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85)
    return _data_uri("image/jpeg", file)


def plot_uri(draw: Callable[["Axes"], object], width: float = 8, height: float = 3) -> str:
    """A plot in the page's style, as the `src` of an `<img>`.

    Args:
        draw: Draws on the axes that it is given.
        width: In inches.
        height: In inches.
    """
    import matplotlib
    from matplotlib.figure import Figure

    file = io.BytesIO()
    with matplotlib.rc_context(_PLOT_STYLE):
        figure = Figure((width, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(file, format="png", dpi=200)
    return _data_uri("image/png", file)


def _data_uri(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"


def _percent(share: float | None, decimals: int = 1) -> str:
    return "\N{EN DASH}" if share is None or math.isnan(share) else f"{share:.{decimals}%}"


def _number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "\N{EN DASH}"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3g}"
