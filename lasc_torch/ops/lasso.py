"""Sparse codes: the lasso, solved for many rows at once by an exact active-set method.

A row's support is a few slots, each with an atom and the sign of its coefficient. A sign of 0 marks a
free slot. For a code of 0.3 on atom 7 and -0.1 on atom 2:

    support  7     2     0
    signs    1    -1     0
    codes    0.3  -0.1   0
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_SLACK = 1e-4


def lasso(values: Tensor, atoms: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Minimise `|y - c A|^2 / 2 + alpha |c|_1` for each row y. The coefficients are differentiable.

    Args:
        values: `(N, D)`.
        atoms: A, `(M, D)`.
        alpha: The weight of the penalty.

    Returns:
        The atoms used and their coefficients, both `(N, S)`, where S is the largest support. Spare
        places have the coefficient 0.
    """
    gram = atoms @ atoms.T
    support, signs = _find_support(values, atoms, gram, alpha)
    return support, _solve_on_support(values, atoms, gram, support, signs, alpha)


def _solve_on_support(
    values: Tensor, atoms: Tensor, gram: Tensor, support: Tensor, signs: Tensor, alpha: float
) -> Tensor:
    """The best coefficients with these atoms and signs."""
    is_used = signs.abs()
    system = gram[support[:, :, None], support[:, None]] * is_used[:, None] * is_used[:, :, None]
    # The ridge keeps the system solvable when atoms coincide or outnumber the dimensions.
    system = system + torch.diag_embed(1 - is_used + 10 * torch.finfo(gram.dtype).eps)
    target = (values @ atoms.T).gather(1, support) * is_used - alpha * signs
    solution: Tensor = torch.linalg.solve_ex(system, target)[0]
    return solution * is_used


@torch.no_grad()
def _find_support(values: Tensor, atoms: Tensor, gram: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Each round adds the atom most correlated with a row's error, and drops any that would change sign."""
    n_rows = len(values)
    most_slots = min(len(atoms), values.shape[1] + 1)
    final_support = values.new_zeros(n_rows, most_slots, dtype=torch.int64)
    final_signs = values.new_zeros(n_rows, most_slots)

    # These hold only the rows that are not yet finished.
    rows = torch.arange(n_rows, device=values.device)
    support = final_support[:, :1].clone()
    signs = values.new_zeros(n_rows, 1)
    codes = values.new_zeros(n_rows, 1)
    is_optimal_on_support = values.new_ones(n_rows, 1, dtype=torch.bool)
    for _ in range(8 * most_slots):
        errors = values - F.embedding_bag(support, atoms, mode="sum", per_sample_weights=codes)
        correlations = errors @ atoms.T
        correlations.scatter_reduce_(1, support, 1 - signs.abs(), "prod")
        strongest, new_atom = correlations.abs().max(1, keepdim=True)
        grows = is_optimal_on_support & (strongest > alpha * (1 + _SLACK))
        unfinished = (grows | ~is_optimal_on_support)[:, 0].nonzero()[:, 0]
        if len(unfinished) == 0:
            break
        support = torch.cat([support, new_atom], 1)[unfinished]
        signs = torch.cat([signs, correlations.gather(1, new_atom).sign() * grows], 1)[unfinished]
        codes = F.pad(codes[unfinished], (0, 1))
        values = values[unfinished]
        rows = rows[unfinished]

        # Walk toward the optimum on this support, and stop where a coefficient would change sign.
        optimum = _solve_on_support(values, atoms, gram, support, signs, alpha)
        zero_crossings = torch.where(optimum * signs < 0, codes / (codes - optimum), 2)
        step = zero_crossings.amin(1, keepdim=True)
        is_optimal_on_support = step > 1
        signs *= is_optimal_on_support | (zero_crossings > step)
        codes = codes.lerp(optimum, step.clamp(max=1)) * signs.abs()

        n_slots = min(most_slots, max(1, int(signs.count_nonzero(1).max())))
        used_first = (signs == 0).byte().argsort(dim=1, stable=True)[:, :n_slots]
        support, signs, codes = (slots.gather(1, used_first) for slots in (support, signs, codes))
        final_support[rows, :n_slots] = support
        final_signs[rows] = F.pad(signs, (0, most_slots - n_slots))
    n_slots = max(1, int(final_signs.any(0).sum()))
    return final_support[:, :n_slots], final_signs[:, :n_slots]
