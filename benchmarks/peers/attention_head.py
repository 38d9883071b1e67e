"""ABMIL, the attention head of Ilse, Tomczak and Welling (2018), as a peer for `BagClassifier`.

Instances go through three layers with dropout, an attention layer weighs them, and a logistic unit
reads their weighted mean. Adam takes one bag a step. Several heads, one for each fold, can be trained
side by side: they share no weight, so each learns as it would alone.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

N_EPOCHS = 20
_WIDTHS = (256, 128, 64)
_ATTENTION_WIDTH = 64


class _Layers(nn.Module):
    """A linear layer for each head, started as `nn.Linear` is."""

    def __init__(self, n_heads: int, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        bound = n_inputs**-0.5
        self.weights = nn.Parameter(torch.empty(n_heads, n_inputs, n_outputs).uniform_(-bound, bound))
        self.biases = nn.Parameter(torch.empty(n_heads, 1, n_outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.biases, x, self.weights)


class _Heads(nn.Module):
    """Each head standardises instances by those of its own training bags."""

    def __init__(self, training_instances: Sequence[Tensor]) -> None:
        super().__init__()
        n_heads = len(training_instances)
        self.means = torch.stack([rows.mean(0, keepdim=True) for rows in training_instances])
        deviations = torch.stack([rows.std(0, keepdim=True) for rows in training_instances])
        self.scales = deviations.reciprocal().where(deviations > 0, 0)
        self.embed = nn.Sequential()
        for n_inputs, n_outputs in pairwise((self.means.shape[2], *_WIDTHS)):
            self.embed.extend([_Layers(n_heads, n_inputs, n_outputs), nn.ReLU(), nn.Dropout()])
        self.attend = nn.Sequential(
            _Layers(n_heads, _WIDTHS[-1], _ATTENTION_WIDTH), nn.Tanh(), _Layers(n_heads, _ATTENTION_WIDTH, 1)
        )
        self.classify = _Layers(n_heads, _WIDTHS[-1], 1)

    def forward(self, bags: Sequence[Tensor]) -> Tensor:
        """From one bag for each head to its logit, `(heads,)`."""
        padded = nn.utils.rnn.pad_sequence(list(bags), batch_first=True)
        lengths = padded.new_tensor([len(bag) for bag in bags])
        is_padding = torch.arange(padded.shape[1], device=padded.device) >= lengths[:, None]
        embedded = self.embed((padded - self.means) * self.scales)
        attention = self.attend(embedded).masked_fill(is_padding[:, :, None], -torch.inf).softmax(1)
        return self.classify(attention.mT @ embedded).flatten()


def predictions(
    bags: Sequence[Tensor], labels: np.ndarray, folds: Sequence[tuple[np.ndarray, np.ndarray]], seed: int
) -> np.ndarray:
    """Train a head on each fold's training rows, and give each test row its 0 or 1."""
    torch.manual_seed(seed)
    shuffler = np.random.default_rng(seed)
    heads = _Heads([torch.cat([bags[row] for row in train]) for train, _ in folds]).to(bags[0].device)
    optimizer = torch.optim.Adam(heads.parameters(), lr=5e-4, weight_decay=1e-4, fused=True)
    targets = bags[0].new_tensor(labels)
    n_steps = min(len(train) for train, _ in folds)
    # Weight decay drives unused weights to denormal numbers, which would slow the head unfairly.
    torch.set_flush_denormal(True)
    for _ in range(N_EPOCHS):
        for rows in np.stack([shuffler.permutation(train)[:n_steps] for train, _ in folds], 1):
            logits = heads([bags[row] for row in rows])
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(logits, targets[rows], reduction="sum").backward()
            optimizer.step()

    heads.eval()
    predicted = np.full(len(bags), -1)
    n_steps = max(len(test) for _, test in folds)
    with torch.no_grad():
        for rows in np.stack([np.resize(test, n_steps) for _, test in folds], 1):
            predicted[rows] = (heads([bags[row] for row in rows]) > 0).cpu().numpy()
    torch.set_flush_denormal(False)
    return predicted
