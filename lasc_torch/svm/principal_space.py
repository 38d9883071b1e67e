"""The space for samples that conjugate gradients cannot handle: unscaled columns, offsets, wild values.

The SVM's objective does not change when the features are rotated. On their principal axes, all that
is left of a bad scale or offset is a few very long columns, and a Cholesky factorisation does not
mind how long a column is. So Newton's steps are solved exactly here, in float64.

With many axes, finding them and factorising are both dear. Many samples then keep their own columns, few
get any basis of their span, and steps are by conjugate gradients, with standardising as the preconditioner,
until those have stalled a few times.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.learning.shards import Shards
from lasc_torch.ops.eigen import cholesky_with_least_ridge
from lasc_torch.svm.spaces import Space, ratio

_BATCH_FLOATS = 2**23
_FIRST_STIFFNESS = 1e3
_MOST_CHEAP_AXES = 1024
# A factorisation takes about as long as a step of conjugate gradients for every so many axes.
_AXES_A_CG_STEP = 16
_CG_REDUCTION = 0.1
_MOST_CG_STALLS = 3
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
        self.samples = samples if self.axes is None else samples @ self.axes.T
        self.squared_samples = self.samples.square()
        self.n_coordinates = self.samples.shape[1]
        self.dtype = torch.float64
        # Any steeper, the multipliers of long samples would jump between their bounds at every step.
        typical_squared_length = float(self.squared_samples.sum(1).median())
        self.steepest_first_slope = _FIRST_STIFFNESS / (typical_squared_length or 1)
        self.tries_left = _MOST_CG_STALLS if self.n_coordinates > _MOST_CHEAP_AXES else 0

    def vectors(self, coordinates: Tensor) -> Tensor:
        return torch.cat([coordinates, coordinates @ self.samples.T], 1)

    def combination(self, amounts: Tensor) -> Tensor:
        return self.vectors(amounts @ self.samples)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return (self.coordinates(a) * self.coordinates(b)).sum(1, keepdim=True)

    def weights(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        weights = coordinates if self.axes is None else coordinates @ self.axes
        return weights[:, :-1], self.bias * weights[:, -1]

    def newton_gap(self, gradient: Tensor, curvature: Tensor) -> Tensor:
        discounts = 1 + curvature @ self.squared_samples / _MOST_RESOLVED_CURVATURE
        return (self.coordinates(gradient).square() / discounts).sum(1, keepdim=True) / 2

    def newton_step(self, gradient: Tensor, curvature: Tensor) -> Tensor:
        if self.tries_left:
            step = self._rough_step(-self.coordinates(gradient), curvature)
            if step is not None:
                return self.vectors(step)
            self.tries_left -= 1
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

    def _rough_step(self, residual: Tensor, curvature: Tensor) -> Tensor | None:
        """The step's coordinates, or None if they would take longer than a factorisation."""
        # The Hessian of uncorrelated columns is a diagonal and their mean's square, which is easily inverted.
        total = curvature.sum(1, keepdim=True)
        mean = ratio(curvature @ self.samples, total)
        diagonal = 1 + (curvature @ self.squared_samples - total * mean.square()).clamp(min=0)
        scaled_mean = mean / diagonal
        correction = scaled_mean * total / (1 + total * self.dot(mean, scaled_mean))

        step = direction = torch.zeros_like(residual)
        size = first_size = torch.zeros_like(total)
        for number in range(min(len(residual), 4) * self.n_coordinates // _AXES_A_CG_STEP):
            preconditioned = residual / diagonal - correction * self.dot(scaled_mean, residual)
            previous, size = size, self.dot(residual, preconditioned)
            if number == 0:
                first_size = size
            elif (size.abs() <= _CG_REDUCTION**2 * first_size).all():
                return step
            direction = preconditioned + ratio(size, previous) * direction
            product = direction + (curvature * (direction @ self.samples.T)) @ self.samples
            length = ratio(size, self.dot(direction, product))
            step = step + length * direction
            residual = residual - length * product
        return None


def _principal_axes(samples: Tensor) -> Tensor | None:
    """Orthonormal rows that span the samples, `(axes, features)`, or None to keep the columns."""
    if _MOST_CHEAP_AXES < samples.shape[1] <= 1.5 * len(samples):
        return None
    # With the longest columns first, their rounding errors do not drown the short ones.
    longest_first = samples.square().sum(0).argsort(descending=True, stable=True)
    ordered = samples[:, longest_first]
    if len(ordered) > ordered.shape[1]:
        ordered = torch.linalg.qr(ordered, mode="r").R
    is_cheap = len(ordered) <= _MOST_CHEAP_AXES
    axes = torch.linalg.svd(ordered, full_matrices=False).Vh if is_cheap else torch.linalg.qr(ordered.T).Q.T
    return axes[:, longest_first.argsort()]
