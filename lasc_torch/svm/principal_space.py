"""The space for samples that conjugate gradients cannot handle: unscaled columns, offsets, wild values.

The SVM's objective does not change when the features are rotated. On their principal axes, all that
is left of a bad scale or offset is a few very long columns, and a Cholesky factorisation does not
mind how long a column is. So Newton's steps are solved exactly here, in float64. With many axes that
is dear, so conjugate gradients on columns of one length are tried first, for about as long.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.learning.shards import Shards
from lasc_torch.ops.eigen import cholesky_with_least_ridge
from lasc_torch.svm.spaces import MOST_CG_STEPS, Space

_BATCH_FLOATS = 2**23
_FIRST_STIFFNESS = 1e3
_MOST_CHEAP_AXES = 256
_AXES_A_CG_STEP = 32
# Along an axis with more curvature than this, the gradient's own rounding error would look like a gap.
_MOST_RESOLVED_CURVATURE = 1e20


class PrincipalSpace(Space):
    """Coordinates are weights on the principal axes of the samples and their constant feature.

    Args:
        rows: The samples, which are copied into one float64 matrix.
        bias: The value of the constant feature.
    """

    def __init__(self, rows: Shards, bias: float) -> None:
        samples = F.pad(torch.cat(list(rows)).double(), (0, 1), value=bias)
        self.bias = bias
        self.axes = _principal_axes(samples)
        self.samples = samples @ self.axes.T
        self.squared_samples = self.samples.square()
        self.n_coordinates = len(self.axes)
        self.dtype = torch.float64
        # Any steeper, the multipliers of long samples would jump between their bounds at every step.
        typical_squared_length = float(self.squared_samples.sum(1).median())
        self.steepest_first_slope = _FIRST_STIFFNESS / (typical_squared_length or 1)
        if self.n_coordinates > _MOST_CHEAP_AXES:
            # A few long axes make no problem harder, so they are not counted.
            self.longest = self.n_coordinates * float(self.squared_samples.mean(0).quantile(0.9))

    def vectors(self, coordinates: Tensor) -> Tensor:
        return torch.cat([coordinates, coordinates @ self.samples.T], 1)

    def combination(self, amounts: Tensor) -> Tensor:
        return self.vectors(amounts @ self.samples)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return (self.coordinates(a) * self.coordinates(b)).sum(1, keepdim=True)

    def weights(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        weights = coordinates @ self.axes
        return weights[:, :-1], self.bias * weights[:, -1]

    def newton_gap(self, gradient: Tensor, curvature: Tensor) -> Tensor:
        discounts = 1 + curvature @ self.squared_samples / _MOST_RESOLVED_CURVATURE
        return (self.coordinates(gradient).square() / discounts).sum(1, keepdim=True) / 2

    def newton_step(self, gradient: Tensor, curvature: Tensor) -> Tensor:
        if self.n_coordinates > _MOST_CHEAP_AXES:
            diagonal = 1 + curvature @ self.squared_samples
            n_steps = min(MOST_CG_STEPS, len(gradient) * self.n_coordinates // _AXES_A_CG_STEP)
            step, is_good = self._conjugate_gradients(
                gradient,
                curvature,
                n_steps,
                lambda residual: self.vectors(self.coordinates(residual) / diagonal),
            )
            if is_good:
                return step
        batch = max(1, _BATCH_FLOATS // self.samples.numel())
        steps = []
        for gradients, curvatures in zip(gradient.split(batch), curvature.split(batch), strict=True):
            is_in_margin = curvatures.any(0)
            samples = self.samples[is_in_margin]
            hessians = (samples.T * curvatures[:, None, is_in_margin]) @ samples
            diagonals = hessians.diagonal(dim1=1, dim2=2).add_(1)
            factors = cholesky_with_least_ridge(hessians, 1e-15 * diagonals)
            steps.append(torch.cholesky_solve(-self.coordinates(gradients)[:, :, None], factors)[:, :, 0])
        return self.vectors(torch.cat(steps))


def _principal_axes(samples: Tensor) -> Tensor:
    """Orthonormal rows that span the samples, `(min(samples, features), features)`."""
    # With the longest columns first, their rounding errors do not drown the short ones.
    longest_first = samples.square().sum(0).argsort(descending=True, stable=True)
    ordered = samples[:, longest_first]
    if len(ordered) > ordered.shape[1]:
        ordered = torch.linalg.qr(ordered, mode="r").R
    axes = torch.linalg.svd(ordered, full_matrices=False).Vh
    return axes[:, longest_first.argsort()]
