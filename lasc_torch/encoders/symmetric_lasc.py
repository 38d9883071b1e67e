"""LASC whose code can ignore mirroring and quarter turns, at no cost in encoding."""

from typing import Any

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.backends.sift_geometry import DESCRIPTOR_SIZE, N_ANGLES, N_CELLS
from lasc_torch.dictionary.symmetric import N_POSES, Move, Poses, fit_in_all_poses
from lasc_torch.encoders.base import ONE_CELL
from lasc_torch.encoders.lasc import LASC

_MERGED_POSES = {"none": 1, "mirror": 2, "turns": N_POSES}


class SymmetricLASC(LASC):
    """LASC for dense SIFT, with every subspace in eight poses: its mirror images and quarter turns.

    A mirrored image then has the same sums, in other places. Adding those places gives the code of an
    image together with its mirrored copy, for training and for testing alike, and no copy is ever made.
    `LASC` describes the arguments not listed here.

    Args:
        in_features: 128 for `DenseSIFT` with VLFeat's descriptor, or 130 for that through `WithPosition`.
        n_subspaces: The number of subspaces, M, in all poses together. It is a multiple of 8.
        subspace_dim: The dimension of a subspace, p, as for `LASC`.
        k: How many subspaces code each descriptor.
        invariance: What the code ignores: `"none"`, a `"mirror"` from left to right, or that and all
            quarter `"turns"`. A fitted encoder can change it, with `with_settings`.
        **settings: The other arguments of `LASC`, but for `pyramid`, `trainable` and `refine`.

    Shape:
        - Output: As for `LASC` with one cell; half of that with `"mirror"`, and an eighth with `"turns"`.

    Example:
        >>> import lasc_torch as lt
        >>> images = torch.rand(4, 1, 45, 45)
        >>> sift = lt.DenseSIFT((4,))
        >>> encoder = SymmetricLASC(128, 16, 4, k=2).fit(sift(images))
        >>> torch.allclose(encoder(sift(images)), encoder(sift(images.flip(3))), atol=1e-3)
        True
    """

    after_pooling = ("invariance",)

    samples_per_entry = 500

    def __init__(
        self,
        in_features: int,
        n_subspaces: int = 256,
        subspace_dim: int | None = None,
        k: int = 2,
        *,
        invariance: str = "mirror",
        **settings: Any,
    ) -> None:
        super().__init__(in_features, n_subspaces, subspace_dim, k, **settings)
        self.invariance = checks.one_of("invariance", invariance, tuple(_MERGED_POSES))
        checks.one_of(
            "in_features, which must be SIFT's,", in_features, (DESCRIPTOR_SIZE, DESCRIPTOR_SIZE + 2)
        )
        if self.size % N_POSES:
            raise ValueError(f"n_subspaces must be a multiple of {N_POSES}, the poses; got {self.size}")
        if self.pyramid != ONE_CELL:
            raise ValueError("mirroring would exchange a pyramid's cells; use lt.WithPosition in its place")
        if self.trainable or self.refine:
            raise ValueError("trainable and refine would move the poses of a subspace apart; use lt.LASC")
        self.out_features //= _MERGED_POSES[invariance]

    def normalize(self, pooled: Tensor) -> Tensor:
        n_merged = _MERGED_POSES[self.invariance]
        merged = pooled.unflatten(2, (N_POSES // n_merged, n_merged, self.size // N_POSES)).sum(3)
        return super().normalize(merged.flatten(2, 3))

    def _mirrored(self, pooled: Tensor) -> Tensor:
        """The sums that the images' mirrored copies would have."""
        return pooled.unflatten(2, (N_POSES // 2, 2, -1)).flip(3).flatten(2, 4)

    def _fit_subspaces(self, points: Tensor, seed: int, kmeans: str) -> Tensor:
        return fit_in_all_poses(self.dictionary, sift_poses(points), points, seed, kmeans, self.shrinkage)


def sift_poses(descriptors: Tensor) -> Poses:
    """The poses of descriptors `(N, 128)` or, with a position, `(N, 130)`."""
    dim = descriptors.shape[1]
    channels = torch.arange(DESCRIPTOR_SIZE, device="cpu").view(N_CELLS, N_CELLS, N_ANGLES)
    # An angle runs from the x axis to the y axis. Mirroring takes it from 180 degrees, transposing from 90.
    angles = torch.arange(N_ANGLES, device="cpu")
    mirrored = channels.flip(1)[:, :, (N_ANGLES // 2 - angles) % N_ANGLES]
    transposed = channels.transpose(0, 1)[:, :, (N_ANGLES // 4 - angles) % N_ANGLES]
    x = DESCRIPTOR_SIZE
    y = DESCRIPTOR_SIZE + 1

    def move(cells: Tensor, position: list[int], sign_of_x: float) -> Move:
        sources = [*cells.flatten().tolist(), *position]
        signs = [1.0] * DESCRIPTOR_SIZE + [sign_of_x, 1.0]
        return Move(torch.tensor(sources[:dim], device="cpu"), torch.tensor(signs[:dim], device="cpu"))

    mirror = move(mirrored, [x, y], sign_of_x=-1.0)
    transpose = move(transposed, [y, x], sign_of_x=1.0)
    return Poses(mirror, transpose, like=descriptors)
