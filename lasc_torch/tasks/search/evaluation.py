"""How well a search ranks the true matches: recall at a few depths, and mean average precision."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lasc_torch._support import checks

DEPTHS = (1, 5, 10)


@dataclass(frozen=True)
class Ranking:
    """Where one query's true matches came, among all images of the index.

    Attributes:
        scores: The scores of its ten best matches, or of all if there are fewer.
        rows: Their rows.
        ranks: The ranks of all its true matches, rising, counted from 1.

    Example:
        >>> Ranking(scores=[], rows=[], ranks=[1, 4]).average_precision  # the mean of 1/1 and 2/4
        0.75
    """

    scores: list[float]
    rows: list[int]
    ranks: list[int]

    @property
    def average_precision(self) -> float:
        """The mean of the precisions at the ranks of the true matches."""
        return sum(n_found / rank for n_found, rank in enumerate(self.ranks, 1)) / len(self.ranks)


def answerable(true_rows: Sequence[Collection[int]], n_queries: int, n_rows: int) -> list[int]:
    """Check the true matches, and give the places of the queries that have any."""
    if len(true_rows) != n_queries:
        raise ValueError(
            f"there are {n_queries} queries and {len(true_rows)} lists of true rows; give one each"
        )
    for rows in true_rows:
        for row in rows:
            checks.integer("a true row", row, 0, n_rows - 1)
    places = [place for place, rows in enumerate(true_rows) if len(rows) > 0]
    if not places:
        raise ValueError("no query has a true match in the index, so there is nothing to measure")
    if len(places) < n_queries:
        warnings.warn(
            f"{n_queries - len(places):,} of {n_queries:,} queries have no true match in the index, "
            "and are left out",
            stacklevel=3,
        )
    return places


def rank(
    searches: Iterable[tuple[Tensor, Tensor]],
    true_rows: Sequence[Collection[int]],
    own_rows: Sequence[int | None],
) -> list[Ranking]:
    """Find each query's true matches in its ranking.

    Args:
        searches: For a few queries at a time, the scores and the rows of the whole gallery, best first.
        true_rows: Each query's true matches.
        own_rows: Each one's own row, if it is in the gallery. That row is left out of its ranking,
            unless it is among the true matches.
    """
    results = (each for scores, rows in searches for each in zip(scores.cpu(), rows.cpu(), strict=True))
    rankings = []
    for (scores, rows), truth, own_row in zip(results, true_rows, own_rows, strict=True):
        if own_row is not None and own_row not in truth:
            scores = scores[rows != own_row]
            rows = rows[rows != own_row]
        is_true = torch.isin(rows, rows.new_tensor(list(truth)))
        ranks = is_true.nonzero()[:, 0] + 1
        rankings.append(Ranking(scores[: DEPTHS[-1]].tolist(), rows[: DEPTHS[-1]].tolist(), ranks.tolist()))
    return rankings


def summarize(rankings: Sequence[Ranking]) -> dict[str, float]:
    """Recall at k, the share of queries with a true match among their first k, and the mean AP.

    Example:
        >>> summarize([Ranking([], [], ranks=[1]), Ranking([], [], ranks=[8])])
        {'recall_at_1': 0.5, 'recall_at_5': 0.5, 'recall_at_10': 1.0, 'mean_average_precision': 0.5625}
    """
    count = len(rankings)
    recalls = {f"recall_at_{k}": sum(each.ranks[0] <= k for each in rankings) / count for k in DEPTHS}
    return recalls | {"mean_average_precision": sum(each.average_precision for each in rankings) / count}
