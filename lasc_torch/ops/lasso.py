"""Sparse codes: the lasso, solved for many rows at once by an exact active-set method."""

import torch
import torch.nn.functional as F
from torch import Tensor

_SLACK = 1e-4


def _on_support(
    values: Tensor, atoms: Tensor, gram: Tensor, support: Tensor, signs: Tensor, alpha: float
) -> Tensor:
    """The best coefficients with these atoms and signs. A sign of 0 marks a free slot."""
    used = signs.abs()
    system = gram[support[:, :, None], support[:, None]] * used[:, None] * used[:, :, None]
    # The ridge keeps the system solvable when atoms coincide or outnumber the dimensions.
    system = system + torch.diag_embed(1 - used + 10 * torch.finfo(gram.dtype).eps)
    target = (values @ atoms.T).gather(1, support) * used - alpha * signs
    solution: Tensor = torch.linalg.solve_ex(system, target)[0]
    return solution * used


@torch.no_grad()
def _find_support(values: Tensor, atoms: Tensor, gram: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    n, most = len(values), min(len(atoms), values.shape[1] + 1)
    all_support, all_signs = values.new_zeros(n, most, dtype=torch.int64), values.new_zeros(n, most)
    rows = torch.arange(n, device=values.device)
    support, signs, codes = all_support[:, :1].clone(), *values.new_zeros(2, n, 1)
    settled = values.new_ones(n, 1, dtype=torch.bool)
    for _ in range(8 * most):
        errors = values - F.embedding_bag(support, atoms, mode="sum", per_sample_weights=codes)
        pulls = errors @ atoms.T
        pulls.scatter_reduce_(1, support, 1 - signs.abs(), "prod")
        strongest, atom = pulls.abs().max(1, keepdim=True)
        grows = settled & (strongest > alpha * (1 + _SLACK))
        busy = (grows | ~settled)[:, 0].nonzero()[:, 0]
        if len(busy) == 0:
            break
        support = torch.cat([support, atom], 1)[busy]
        signs = torch.cat([signs, pulls.gather(1, atom).sign() * grows], 1)[busy]
        codes, values, rows = F.pad(codes[busy], (0, 1)), values[busy], rows[busy]
        # Walk toward the optimum on this support, and stop where a coefficient would change sign.
        goal = _on_support(values, atoms, gram, support, signs, alpha)
        reach = torch.where(goal * signs < 0, codes / (codes - goal), 2)
        step = reach.amin(1, keepdim=True)
        settled = step > 1
        signs *= settled | (reach > step)
        codes = codes.lerp(goal, step.clamp(max=1)) * signs.abs()
        width = min(most, max(1, int(signs.count_nonzero(1).max())))
        used_first = (signs == 0).byte().argsort(dim=1, stable=True)[:, :width]
        support, signs, codes = (t.gather(1, used_first) for t in (support, signs, codes))
        all_support[rows, :width], all_signs[rows] = support, F.pad(signs, (0, most - width))
    width = max(1, int(all_signs.any(0).sum()))
    return all_support[:, :width], all_signs[:, :width]


def lasso(values: Tensor, atoms: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Minimise `|y - c A|^2 / 2 + alpha |c|_1` for each row y. Returns indices and coefficients.

    Both are `(N, S)`, where S is the largest support; spare places have the coefficient 0.
    """
    gram = atoms @ atoms.T
    support, signs = _find_support(values, atoms, gram, alpha)
    return support, _on_support(values, atoms, gram, support, signs, alpha)
