"""The pages of `lasc index`: each query beside its matches, and each picture beside its copies."""

import functools
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lasc_torch.data.images.image import UnreadableImageError
from lasc_torch.reports import html
from lasc_torch.tasks.search.evaluation import Ranking, summarize
from lasc_torch.tasks.search.groups import Copy
from lasc_torch.tasks.search.index import ImageIndex

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PICTURE_SIZE = 240
_MOST_PICTURES = 1200
_MOST_IN_A_GROUP = 31
_MOST_MISSES = 40
_MOST_HITS = 10
_MATCHES_IN_AN_EVALUATION = 5
_DEEPEST_RECALL = 25


class Match(NamedTuple):
    """One picture beside a query. `is_true` is None where the truth is not known."""

    name: str
    score: float
    is_true: bool | None = None


class Strip(NamedTuple):
    """A query and its matches, best first."""

    query: str
    matches: list[Match]
    first_true_rank: int | None = None


def write_search_page(
    path: Path,
    index: ImageIndex,
    queries: Sequence[Path],
    scores: Sequence[Sequence[float]],
    rows: Sequence[Sequence[int]],
    *,
    min_score: float,
    approximate: bool,
    are_cosines: bool,
) -> None:
    """Show what `index.search(queries)` found, for as many queries as keep the page light.

    Args:
        path: The file to write.
        index: What was searched.
        queries: The query images.
        scores: Those of the matches, `(queries, k)`.
        rows: The matches, `(queries, k)`.
        min_score: Matches that score less are left out.
        approximate: Whether the search was.
        are_cosines: Whether the scores are, as nothing was re-ranked.
    """
    n_shown = max(1, _MOST_PICTURES // (1 + len(rows[0])))
    strips = [
        Strip(
            str(query),
            [
                Match(index.names_[row], score)
                for row, score in zip(*found, strict=True)
                if score >= min_score
            ],
        )
        for query, *found in zip(queries[:n_shown], rows, scores, strict=False)
    ]
    shared = _shared_values(index, queries, strips)
    html.write_page(
        path, "search.html", strips=strips, approximate=approximate, are_cosines=are_cosines, **shared
    )


def write_duplicates_page(path: Path, index: ImageIndex, groups: Sequence[Sequence[Copy]]) -> None:
    """Show each group's best copy beside the others, for as many groups as keep the page light."""
    n_pictures = accumulate(min(len(group), _MOST_IN_A_GROUP) for group in groups)
    shown = [group for group, so_far in zip(groups, n_pictures, strict=True) if so_far <= _MOST_PICTURES]
    html.write_page(
        path,
        "duplicates.html",
        groups=shown,
        most_in_a_group=_MOST_IN_A_GROUP,
        n_groups=len(groups),
        n_spare=sum(len(group) - 1 for group in groups),
        spare_bytes=sum(each.bytes for group in groups for each in group[1:]),
        n_images=len(index.names_),
        picture=_picture_reader(index),
        names=html.short_names([each.path for group in shown for each in group]),
    )


def write_evaluation_page(path: Path, index: ImageIndex, rankings: Mapping[Path, Ranking]) -> None:
    """Show the figures, the queries whose first true match came latest, and some that were answered well.

    Args:
        path: The file to write.
        index: What was searched.
        rankings: What `index.rankings` gave, by query.
    """
    worst_first = sorted(rankings, key=lambda query: -rankings[query].ranks[0])
    misses = [query for query in worst_first if rankings[query].ranks[0] > 1]
    hits = worst_first[len(misses) :]
    spread_hits = hits[:: max(1, len(hits) // _MOST_HITS)][:_MOST_HITS]
    miss_strips = [_judged(index, query, rankings[query]) for query in misses[:_MOST_MISSES]]
    hit_strips = [_judged(index, query, rankings[query]) for query in spread_hits]
    first_ranks = [ranking.ranks[0] for ranking in rankings.values()]
    html.write_page(
        path,
        "search_evaluation.html",
        figures=summarize(list(rankings.values())),
        curve=html.plot_uri(lambda axes: _draw_recall(axes, first_ranks), width=12, height=2.4),
        misses=miss_strips,
        hits=hit_strips,
        n_misses=len(misses),
        **_shared_values(index, list(rankings), miss_strips + hit_strips),
    )


def _judged(index: ImageIndex, query: Path, ranking: Ranking) -> Strip:
    found = zip(ranking.rows[:_MATCHES_IN_AN_EVALUATION], ranking.scores, strict=False)
    matches = [
        Match(index.names_[row], score, is_true=rank in ranking.ranks)
        for rank, (row, score) in enumerate(found, 1)
    ]
    return Strip(str(query), matches, ranking.ranks[0])


def _picture_reader(index: ImageIndex) -> Callable[[str], str | None]:
    @functools.cache
    def picture(name: str) -> str | None:
        try:
            return html.picture_uri(index._shown(name, _PICTURE_SIZE))
        except UnreadableImageError:
            # An index outlives its files.
            return None

    return picture


def _shared_values(index: ImageIndex, queries: Sequence[Path], strips: list[Strip]) -> dict[str, Any]:
    return {
        "picture": _picture_reader(index),
        "query_names": html.short_names([strip.query for strip in strips]),
        "match_names": html.short_names([match.name for strip in strips for match in strip.matches]),
        "n_queries": len(queries),
        "n_images": len(index.names_),
    }


def _draw_recall(axes: "Axes", first_ranks: list[int]) -> None:
    depths = range(1, _DEEPEST_RECALL + 1)
    recalls = [100 * sum(rank <= depth for rank in first_ranks) / len(first_ranks) for depth in depths]
    axes.plot(depths, recalls, "o-", color=html.ACCENT, markersize=4, clip_on=False)
    axes.set(xlabel="matches looked at", ylabel="recall, %", xticks=[1, 5, 10, 15, 20, 25])
    axes.set_ylim(top=100)
    axes.grid(axis="y", alpha=0.3)
