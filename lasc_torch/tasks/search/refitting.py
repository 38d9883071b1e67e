"""A small index outgrows its dictionaries: when it does, and new ones for all that it holds."""

import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lasc_torch.data.images.image import ImageLike, UnreadableImageError
from lasc_torch.learning.precision import full_precision
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.pictures import Pictures
from lasc_torch.tasks.search.catalog import Entry
from lasc_torch.tasks.search.contents import Contents
from lasc_torch.tasks.search.fitting import fitted_contents
from lasc_torch.tasks.search.identity import as_it_is_now, is_a_file_name

if TYPE_CHECKING:
    from lasc_torch.tasks.search.index import ImageIndex

GROWTH = 3
MOST_ENCODED_AGAIN = 1500
"""The default network takes about a minute for so many, on two cores."""


def is_due(index: "ImageIndex", total: int) -> bool:
    """Whether an index that is about to hold `total` images is to be fitted again."""
    return index.refit and 0 < GROWTH * index.n_fitted_ <= total and is_small(len(index._gallery))


def is_small(n_images: int) -> bool:
    """Whether so many may be encoded a second time."""
    return n_images <= MOST_ENCODED_AGAIN


def refitted(
    index: "ImageIndex", total: int, ahead: Sequence[ImageLike] = (), described: ImageSource | None = None
) -> Contents:
    """Its rows under new dictionaries; or its contents as they are, unless all its images can be read.

    Args:
        index: It is not changed.
        total: How many images the dictionaries then stand for.
        ahead: More images to fit on.
        described: A source whose kept descriptors need not be computed again.
    """
    held = index._gallery.snapshot().entries()
    if not all(is_a_file_name(entry.name) for entry in held):
        return index._contents
    entries = list(map(as_it_is_now, held))
    pictures = index._pictures([*(entry.name for entry in entries), *ahead])
    if fault := _first_fault(entries, pictures, index):
        warnings.warn(
            "the index has outgrown its dictionary, which stays until all its images can be read again; "
            f"sync it, or remove them: {fault}",
            stacklevel=2,
        )
        return index._contents
    source = ImageSource(pictures, index.features_, index._device, "all")
    if described is not None:
        unchanged = {entry.name: place for place, entry in enumerate(held) if entry == entries[place]}
        _hand_over(described, source, unchanged)
    with full_precision():
        encoder = type(index.encoder_)(**index.encoder_.settings())
        contents = fitted_contents(index, encoder, source, entries, total)
    contents.gallery.succeed(index._gallery)
    return contents


def _first_fault(entries: list[Entry], pictures: Pictures, index: "ImageIndex") -> str | None:
    """Survey the pictures, whose first are these rows'. A fault of a later one is its caller's to handle."""
    if gone := [entry.name for entry in entries if not entry.stamp]:
        return f"{gone[0]} is gone"
    try:
        pictures.survey(device=index._device)
    except UnreadableImageError as error:
        if min(error.faults) >= len(entries):
            raise
        return error.faults[min(error.faults)]
    return None


def _hand_over(described: ImageSource, source: ImageSource, place_of_name: dict[str, int]) -> None:
    for (features, place), bag in described.kept.items():
        name = os.path.abspath(str(described.pictures.images[place]))
        if name in place_of_name:
            source.kept[features, place_of_name[name]] = bag
