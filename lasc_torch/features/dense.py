"""What the extractors on a regular grid share."""

from itertools import accumulate

import torch
from torch import Tensor

from lasc_torch._support.seeds import random_places
from lasc_torch.backends.packing import shapes_of
from lasc_torch.bags import Bags
from lasc_torch.features.base import Features, Images, check_images


class DenseFeatures(Features):
    """An extractor whose number of descriptors follows from an image's size, and that can skip some of them.

    A subclass sets `out_features`, and writes `grids` and `_run_op`.
    """

    def grids(self, height: int, width: int) -> list[tuple[int, int]]:
        raise NotImplementedError(f"{type(self).__name__} must write the method grids")

    def count(self, height: int, width: int) -> int:
        """How many descriptors an image gives.

        Args:
            height: The image's height in pixels.
            width: The image's width in pixels.

        Returns:
            The length of its bag.

        Example:
            >>> import lasc_torch as lt
            >>> lt.DenseSIFT().count(375, 500)
            52590
        """
        return sum(rows * columns for rows, columns in self.grids(height, width))

    def forward(self, images: Images) -> Bags:
        if not self._takes_any_sizes or len(images) == 0:
            return super().forward(images)
        check_images(images)
        values, xy = self._run_op(images)
        grids = [self.grids(height, width) for _, height, width in shapes_of(images)]
        return Bags(values, [0, *accumulate(self._counts(images))], xy, grids=grids)

    def sample(self, images: Images, quota: int, generator: torch.Generator) -> Tensor:
        if not self._takes_any_sizes:
            return super().sample(images, quota, generator)
        return self._sample_with_positions(images, quota, generator)[0]

    def _sample_with_positions(
        self, images: Images, quota: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        check_images(images)
        counts = self._counts(images)
        chosen = [
            first_row + random_places(count, quota, generator)
            for count, first_row in zip(counts, [0, *accumulate(counts)], strict=False)
        ]
        return self._run_op(images, torch.cat(chosen).to(images[0].device, non_blocking=True))

    @torch.no_grad()
    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        values, xy = self._run_op(images)
        count = self.count(*images.shape[2:])
        return values.unflatten(0, (images.shape[0], count)), xy[:count]

    @property
    def _takes_any_sizes(self) -> bool:
        """If not, images go through `describe` one shape at a time, and no rows are ever chosen."""
        return True

    def _run_op(self, images: Images, chosen: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """All images' descriptors `(N, D)` and positions `(N, 2)`, or the chosen rows, which rise."""
        raise NotImplementedError(f"{type(self).__name__} must write the method _run_op")

    def _counts(self, images: Images) -> list[int]:
        return [self.count(height, width) for _, height, width in shapes_of(images)]
