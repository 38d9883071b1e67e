"""Seeded inputs for the ops: far from the origin, and none of them contiguous."""

from typing import NamedTuple

import torch

N_SEGMENTS = 4


class Sizes(NamedTuple):
    n: int
    dim: int
    m: int
    p: int
    k: int

    def __str__(self):
        return "-".join(map(str, self))


def _strided(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


class Problem:
    """Float32 tensors on `device`. `exact` holds the same numbers in float64, on the CPU."""

    def __init__(self, sizes, device="cpu", offset=50):
        n, dim, m, p, k = self.sizes = sizes
        generator = torch.Generator().manual_seed(sum(sizes))

        def normal(*shape):
            return torch.randn(shape, generator=generator)

        tensors = {
            "values": normal(n, dim) + offset,
            "centers": normal(m, dim) / 2 + offset,
            "bases": torch.linalg.qr(normal(m, dim, p)).Q,
            "indices": normal(n, m).argsort(1)[:, :k],
            "weights": normal(n, k),
            # The last segment, and one between, stay empty.
            "segments": 2 * (normal(n) > 0).long(),
            "bias": normal(m),
            "log_variances": normal(m, dim) / 4,
            "grad_coordinates": normal(n, k, p),
            "grad_first": normal(N_SEGMENTS, m, p),
            "grad_second": normal(N_SEGMENTS, m, p),
            "grad_mass": normal(N_SEGMENTS, m, 1),
        }
        self.given = {name: _strided(tensor.to(device)) for name, tensor in tensors.items()}
        self.exact = {name: t.double() if t.is_floating_point() else t for name, t in tensors.items()}
        self.scale = torch.tensor(0.25, device=device)

    def __call__(self, names):
        return [self.given[name] for name in names.split()]

    def in_float64(self, names):
        return [self.exact[name] for name in names.split()]


def images(shapes, dtype=torch.float32, seed=0):
    """Noise whose left part is flat, and so gives blank descriptors."""
    generator = torch.Generator().manual_seed(seed)
    made = [torch.randint(256, shape, generator=generator, dtype=torch.uint8) for shape in shapes]
    for image in made:
        image[:, :, : image.shape[2] * 2 // 5] = 90
    return made if dtype == torch.uint8 else [image / 255 for image in made]
