"""TIFF files of measurements, read with tifffile: any dtype, any number of bands, planar or in pages."""

import math
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from lasc_torch.data.images.rasters import Layout, Raster, check_size, has_bands_last, upright

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_MOST_VALUES = 2**30
# The TIFF standard's numbers for the tags PhotometricInterpretation and ExtraSamples.
_WHITE_IS_ZERO = 0
_BLACK_IS_ZERO = 1
_RGB = 2
_ALPHA_LAYOUTS: dict[tuple[int, ...], Layout] = {(1,): "premultiplied alpha", (2,): "alpha"}


def decode_tiff(file: IO[bytes], bands: Sequence[int] | None) -> Raster | None:
    """Decode a TIFF, or return None for one whose colours Pillow must work out: palette, CMYK, Lab, fax.

    Args:
        file: The open file.
        bands: The bands that are wanted. A stack's pages count as bands, and no later ones are read.
    """
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        first = tiff.pages.first
        if first.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or np.min(first.bitspersample) < 8:
            return None
        check_size(first.imagewidth, first.imagelength)
        # Thumbnails and the levels of a pyramid are smaller than the first page.
        is_stack = len(tiff.pages) > 1 and tiff.pages[1].shape == first.shape
        values = _pages_as_bands(tiff, bands) if is_stack and first.samplesperpixel == 1 else None
        has_more_pages = is_stack and values is None
        layout = _layout(first) if values is None else "bands"
        if values is None:
            values = _page_values(first)
        orientation = first.tags.valueof("Orientation")
    is_packed = values.dtype.kind == "u" and first.bitspersample < 8 * values.itemsize
    return Raster(
        upright(values, orientation),
        layout,
        bits=first.bitspersample if is_packed else None,
        is_negative=first.photometric == _WHITE_IS_ZERO,
        has_more_pages=has_more_pages,
    )


def _pages_as_bands(tiff: Any, bands: Sequence[int] | None) -> Any:
    """A stack of grey pages as `(H, W, bands)`, or None if nothing says that the pages are bands."""
    # `tifffile.imwrite` stores an `(H, W, 13)` array as H pages of `(W, 13)`, and notes its shape.
    shape = tiff.series[0].shape if tiff.is_shaped else ()
    if len(shape) == 3 and has_bands_last(shape):
        _check_count(shape)
        return tiff.series[0].asarray(maxworkers=1)
    if bands is None:
        return None
    n_pages = min(len(tiff.pages), max(bands) + 1)
    _check_count((n_pages, *tiff.pages.first.shape))
    return np.concatenate([_page_values(tiff.pages[i].aspage()) for i in range(n_pages)], axis=2)


def _page_values(page: Any) -> Any:
    """A page as `(H, W, bands)`."""
    _check_count(page.shaped)
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise ValueError("it is damaged: some of its strips or tiles are not listed")
    # The axes are planes, depth, height, width and samples, and either planes or samples is 1.
    values = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return values[0] if len(values) == 1 else values[..., 0].transpose(1, 2, 0)


def _layout(page: Any) -> Layout:
    n_colours = 3 if page.photometric == _RGB else 1
    extras = tuple(map(int, page.extrasamples))
    if page.samplesperpixel == n_colours:
        return "colour"
    if page.samplesperpixel == n_colours + 1 and extras in _ALPHA_LAYOUTS:
        return _ALPHA_LAYOUTS[extras]
    if page.photometric != _RGB:
        return "bands"
    # Old writers left the tag out of RGBA files.
    return "alpha" if page.samplesperpixel == 4 and not extras else "colour and more"


def _check_count(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > _MOST_VALUES:
        raise ValueError(
            f"it has {math.prod(shape):,} values in all, and may have {_MOST_VALUES:,}; cut it into tiles"
        )
