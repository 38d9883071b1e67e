"""How well an SVM would do on some codes, judged at a small part of the cost of cross-validating one.

Ridge regression on the signs is the squared-hinge SVM with every sample inside the margin, and its
leave-one-out scores have a closed form. With `A = (X X^T + 1 + ridge I)^-1`, the residuals of a group
g of samples under the model fitted without them are `A_gg^-1 (A signs)_g`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lasc_torch.svm.problems import Problems

_RIDGES = (0.03, 0.2, 1.5)
_LEAST_WEIGHT = 1e-6


def held_out_loss(codes: Tensor, problems: Problems, groups: Tensor | None = None) -> float:
    """The mean squared hinge loss of samples that the model has not seen, at the best of a few ridges.

    Unlike an accuracy it moves smoothly with the scores, so a hundred samples are enough to rank by it.

    Args:
        codes: Of about unit length, `(samples, features)`.
        problems: Their labels and weights.
        groups: A number for each sample. Those that share one are left out together, not one by one.

    Returns:
        0 for perfect codes, and about 1 for useless ones on two even classes.
    """
    scores = held_out_scores(codes @ codes.T, problems, groups, _RIDGES)
    slack = (1 - problems.signs * scores).clamp(min=0)
    weights = problems.weights / problems.weights.mean()
    return float((weights * slack.square()).mean((1, 2)).min())


def held_out_scores(
    gram: Tensor, problems: Problems, groups: Tensor | None, ridges: Sequence[float]
) -> Tensor:
    """Each sample's scores by the model that was fitted without it, or without its group.

    Args:
        gram: The products of codes of about unit length, `(samples, samples)`.
        problems: Their labels and weights.
        groups: A number for each sample, or None.
        ridges: The strengths of the regulariser.

    Returns:
        `(ridges, problems, samples)`.
    """
    signs = problems.signs.T.double()
    weights = problems.weights.mean(0) / problems.weights.mean()
    gram = gram.double() + 1
    diagonals = gram.new_tensor(ridges)[:, None] / weights.clamp(min=_LEAST_WEIGHT)
    inverses = torch.cholesky_inverse(torch.linalg.cholesky(gram + diagonals.diag_embed()))
    amounts = inverses @ signs
    if groups is None:
        residuals = amounts / inverses.diagonal(dim1=1, dim2=2)[:, :, None]
    else:
        residuals = torch.linalg.solve(inverses.where(groups == groups[:, None], 0), amounts)
    return (signs - residuals).mT
