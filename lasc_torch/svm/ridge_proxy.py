"""How well an SVM would do on some codes, judged at a small part of the cost of cross-validating one.

Ridge regression on the signs is the squared-hinge SVM with every sample inside the margin, and its
leave-one-out scores have a closed form. With `A = (X X^T + 1 + ridge I)^-1`, the residuals of a group
g of samples under the model fitted without them are `A_gg^-1 (A signs)_g`.
"""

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
    signs = problems.signs.T.double()
    weights = problems.weights.T / problems.weights.mean()
    gram = (codes @ codes.T).double() + 1
    ridges = gram.new_tensor(_RIDGES)[:, None] / weights.mean(1).clamp(min=_LEAST_WEIGHT)
    inverses = torch.cholesky_inverse(torch.linalg.cholesky(gram + ridges.diag_embed()))
    amounts = inverses @ signs
    if groups is None:
        residuals = amounts / inverses.diagonal(dim1=1, dim2=2)[:, :, None]
    else:
        residuals = torch.linalg.solve(inverses.where(groups == groups[:, None], 0), amounts)
    slack = signs * residuals
    return float((weights * slack.clamp(min=0).square()).mean((1, 2)).min())
