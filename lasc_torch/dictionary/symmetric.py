"""Affine subspaces that come in eight poses: the mirror images and quarter turns of each other.

Mirroring or turning an image only moves its descriptors' channels about. So one *orbit* of eight
subspaces can be fitted on the points of all eight, each brought into the first pose. With two orbits,
a and b, the entries are listed pose by pose, and neighbouring poses are each other's mirror images:

    entry    0  1    2  3    4  5    6  7    8  9   ...
    orbit    a  b    a  b    a  b    a  b    a  b
    turns    0       0       1       1       2
    mirror   no      yes     no      yes     no
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch.backends.devices import tile_rows
from lasc_torch.dictionary.kmeans import cluster_means, partition
from lasc_torch.dictionary.subspaces import AffineSubspaces, warn_of_small_clusters
from lasc_torch.ops.search_centers import search_centers

N_POSES = 8

_STARTING_STEPS = 5
_EARLY_STEPS = 12
_EARLY_POINTS_AN_ORBIT = 1024


class Move(NamedTuple):
    """What a change of the image does to a descriptor: `moved = signs * descriptor[sources]`."""

    sources: Tensor
    signs: Tensor

    def then(self, second: "Move") -> "Move":
        """This move, followed by `second`."""
        return Move(self.sources[second.sources], self.signs[second.sources] * second.signs)


class Poses:
    """The eight moves that a mirroring and a transposition make, in the order above."""

    def __init__(self, mirror: Move, transpose: Move, like: Tensor) -> None:
        quarter_turn = transpose.then(mirror)
        turn = mirror.then(mirror)
        moves = []
        for _ in range(N_POSES // 2):
            moves += [turn, turn.then(mirror)]
            turn = turn.then(quarter_turn)
        self._sources = torch.stack([move.sources for move in moves]).to(like.device)
        self._signs = torch.stack([move.signs for move in moves]).to(like)

    def of(self, vectors: Tensor) -> Tensor:
        """Each vector in each pose, from `(n, ..., D)` to `(8 n, ..., D)`."""
        return torch.cat([self.one_of(vectors, pose) for pose in range(N_POSES)])

    def one_of(self, vectors: Tensor, pose: int) -> Tensor:
        """Vectors `(..., D)` in one pose."""
        return vectors.gather(-1, self._sources[pose].expand_as(vectors)) * self._signs[pose]

    def undo(self, points: Tensor, poses: Tensor) -> Tensor:
        """Bring points `(N, D)` that stand in `poses`, `(N,)`, into the first pose."""
        undone = torch.empty_like(points)
        step = tile_rows(points, 4 * points.shape[1])
        for tile, its_poses, out in zip(
            points.split(step), poses.split(step), undone.split(step), strict=True
        ):
            out.scatter_(1, self._sources[its_poses], tile * self._signs[its_poses])
        return undone


def fit_in_all_poses(
    dictionary: AffineSubspaces,
    poses: Poses,
    points: Tensor,
    seed: int,
    kmeans_backend: str,
    shrinkage: float,
) -> Tensor:
    """Fill `dictionary`, and return the mean variance within its clusters, for one dimension."""
    size, dim, p = dictionary.bases.shape
    n_orbits = size // N_POSES
    generator = seeded(seed)
    early_points = random_rows(points, _EARLY_POINTS_AN_ORBIT * n_orbits, generator)

    # To start with, a point's pose is that of one random direction which it lies farthest along.
    direction = torch.randn(1, dim, generator=generator, device="cpu").to(points)
    upright, _ = _in_the_first_pose(early_points, direction, poses)
    centers, _ = partition(upright, n_orbits, seed, kmeans_backend, _STARTING_STEPS)
    for some_points in [early_points] * _EARLY_STEPS + [points]:
        upright, orbits = _in_the_first_pose(some_points, centers, poses)
        centers = cluster_means(upright, orbits, centers)

    first_pose = type(dictionary)(dim, n_orbits, p, trainable=False).to(points)
    mean_variance = first_pose.fill(upright, orbits, centers, shrinkage, seed).mean_variance
    warn_of_small_clusters(orbits, n_orbits, p)
    in_all_poses = {name: torch.cat([tensor] * N_POSES) for name, tensor in first_pose.state_dict().items()}
    in_all_poses |= {"centers": poses.of(centers), "bases": poses.of(first_pose.bases.mT).mT}
    dictionary.load_state_dict(in_all_poses)
    return mean_variance


def _in_the_first_pose(points: Tensor, centers: Tensor, poses: Poses) -> tuple[Tensor, Tensor]:
    """The points with the pose of their nearest centre undone, `(N, D)`, and that centre's orbit, `(N,)`."""
    entries = search_centers(points, poses.of(centers), 1).indices[:, 0]
    return poses.undo(points, entries // len(centers)), entries % len(centers)
