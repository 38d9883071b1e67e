"""The equations, transcribed as plainly as possible in float64."""

import math

import torch


def normalize(pooled, power, block_norm):
    """One bag's `(cells, M, orders, width)`."""
    code = pooled.sign() * pooled.abs() ** power
    code = code / code.norm(dim=-1, keepdim=True).clamp(min=0.1) ** block_norm
    code = code.flatten(1)
    code = code / code.norm(dim=1, keepdim=True).clamp(min=0.1)
    return code.flatten() / code.norm().clamp(min=0.1)


def pool(codes, xy, pyramid, merge=torch.sum):
    """From each descriptor's `(N, M, orders, width)` to `(cells, M, orders, width)`."""
    cells, zero = [], codes.new_zeros(1, *codes.shape[1:])
    for rows, columns in pyramid:
        row = (xy[:, 1] * rows).floor().clamp(max=rows - 1)
        column = (xy[:, 0] * columns).floor().clamp(max=columns - 1)
        for cell in range(rows * columns):
            cells.append(merge(torch.cat([zero, codes[row * columns + column == cell]]), 0))
    return torch.stack(cells)


def lasc_terms(lasc, y):
    """z, the residuals e and the scores s, in all subspaces."""
    mu, u, v = (
        t.double() for t in (lasc.dictionary.centers, lasc.dictionary.bases, lasc.dictionary.variances)
    )
    offsets = y.double()[:, None] - mu
    z = torch.einsum("nmd,mdp->nmp", offsets, u)
    e = (offsets.square().sum(2) - z.square().sum(2)).clamp(min=0)
    scores = {
        "center": -offsets.square().sum(2) / (2 * lasc.sigma**2),
        "likelihood": -(z**2 / v + v.log()).sum(2) / 2,
        "residual": -lasc.beta * e**2,
    }
    return z, e, scores[lasc.proximity]


def lasc_codes(lasc, y, winners):
    """Eq. 17, `(N, M, orders, p)`."""
    (z, _, s), v = lasc_terms(lasc, y), lasc.dictionary.variances.double()
    won = torch.zeros_like(s, dtype=torch.bool).scatter(1, winners, True)
    if lasc.weighting == "posterior":
        w = s.masked_fill(~won, -math.inf).softmax(1)
    else:
        d = (-s).exp() if lasc.proximity == "residual" else s.softmax(1)
        w = won / (1 + lasc.lam * d)
    orders = {1: z / (v if lasc.whiten else v.mean(1, keepdim=True)).sqrt(), 2: (z**2 / v - 1) / math.sqrt(2)}
    return w[:, :, None, None] * torch.stack([orders[order] for order in lasc.orders], 2)


def lasc_code(lasc, bags):
    codes = []
    for i in range(len(bags)):
        each = lasc_codes(lasc, bags[i], lasc.search(bags[i]).indices)
        codes.append(normalize(pool(each, bags[i : i + 1].xy, lasc.pyramid), lasc.power, lasc.block_norm))
    return torch.stack(codes)
