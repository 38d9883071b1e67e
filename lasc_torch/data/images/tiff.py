"""TIFF files of measurements, read with tifffile: any dtype, any number of bands, planar or in pages."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import IO, Any

import numpy as np

from lasc_torch.data.images.rasters import Layout, Raster, check_size, has_bands_last, upright

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_MOST_VALUES = 2**30
# The TIFF standard's numbers for the tags PhotometricInterpretation and ExtraSamples.
_WHITE_IS_ZERO = 0
_BLACK_IS_ZERO = 1
_RGB = 2
_PALETTE = 3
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
        is_plain = (
            first.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) and np.min(first.bitspersample) >= 8
        )
        if not is_plain and first.photometric != _PALETTE:
            return None
        check_size(first.imagewidth, first.imagelength)
        values = _stack_as_bands(tiff, bands)
        if not is_plain:
            return None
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
        may_be_scientific=True,
    )


def _stack_as_bands(tiff: Any, bands: Sequence[int] | None) -> Any:
    """The bands of a stack's pages, one page after another, as `(H, W, bands)`. None if it is no stack."""
    first = tiff.pages.first
    # Thumbnails and the levels of a pyramid are smaller than the first page.
    pages = (page.aspage() for page in tiff.pages)
    alike = (page for page in pages if page.shape == first.shape and not page.is_mask)
    n_wanted = 1 if bands is None else max(bands) // first.samplesperpixel + 1
    stack = list(islice(alike, max(2, n_wanted)))
    # ImageJ lists only the first page of a large stack.
    is_unlisted = (tiff.imagej_metadata or {}).get("images", 1) > 1
    if len(stack) < 2 and first.imagedepth == 1 and not is_unlisted:
        return None
    # `tifffile.imwrite` stores an `(H, W, 13)` array as H pages of `(W, 13)`, and notes its shape.
    shape = tiff.series[0].shape if tiff.is_shaped else ()
    if len(shape) == 3 and first.samplesperpixel == 1 and has_bands_last(shape):
        _check_count(shape)
        return tiff.series[0].asarray(maxworkers=1)
    if bands is None:
        first_page = "0,1,2" if first.samplesperpixel >= 3 or first.photometric == _PALETTE else "0"
        raise ValueError(
            "it is a stack of pages; choose among them with --bands (bands= in Python), which counts on "
            f"from page to page, as in --bands {first_page} for the first"
        )
    _check_count((len(stack), *first.shape))
    return np.concatenate([_page_values(page) for page in stack[:n_wanted]], axis=2)


def _page_values(page: Any) -> Any:
    """A page as `(H, W, bands)`."""
    _check_count(page.shaped)
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise ValueError("it is damaged: some of its strips or tiles are not listed")
    # The axes are planes, depth, height, width and samples, and either planes or samples is 1.
    values = page.asarray(squeeze=False, maxworkers=1).transpose(2, 3, 1, 0, 4)
    return values.reshape(*values.shape[:2], -1)


def _layout(page: Any) -> Layout:
    n_colours = 3 if page.photometric == _RGB else 1
    extras = tuple(map(int, page.extrasamples))
    if page.samplesperpixel == n_colours:
        return "colour"
    if page.samplesperpixel == n_colours + 1 and extras in _ALPHA_LAYOUTS:
        return _ALPHA_LAYOUTS[extras]
    # Old writers left the tag out of RGBA files.
    return "alpha" if page.photometric == _RGB and page.samplesperpixel == 4 and not extras else "bands"


def _check_count(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > _MOST_VALUES:
        raise ValueError(
            f"it has {math.prod(shape):,} values in all, and may have {_MOST_VALUES:,}; cut it into tiles"
        )
