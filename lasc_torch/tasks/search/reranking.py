"""A search in two stages: the best matches by code, and then those in the order of their local matches."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lasc_torch.backends.devices import tile_rows
from lasc_torch.learning.precision import full_precision
from lasc_torch.learning.shards import regrouped, shard_rows
from lasc_torch.pipeline.codes import encode
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.tasks.search.codec import TokenCodec
from lasc_torch.tasks.search.describing import TOKENS, Coder
from lasc_torch.tasks.search.matching import agreement, match_tokens
from lasc_torch.tasks.search.snapshot import Snapshot

_LEAST_BY_DEFAULT = 10
_MOST_BY_DEFAULT = 100
_MOST_RANKED = 2**24
_MOST_QUERIES_WITH_TOKENS = 1024
_SHARE_OF_THE_CODE = 0.2
_MOST_AT_A_TIME = 255
_TINY = 1e-6


def default_depth(k: int) -> int:
    """How many to re-rank. All that are asked for are, within reason, so that their scores compare."""
    return min(max(k, _LEAST_BY_DEFAULT), _MOST_BY_DEFAULT)


def searches(
    queries: ImageSource,
    coder: Coder,
    gallery: Snapshot,
    k: int,
    depth: int,
    probes: int | None,
    progress: bool,
) -> Iterator[tuple[Tensor, Tensor]]:
    """The scores and the rows of the `k` best, for many queries at a time, which one pass serves."""
    n_found = min(len(gallery), max(k, depth))
    size = min(len(queries), shard_rows(coder.encoder.out_features), max(1, _MOST_RANKED // n_found))
    if not depth or coder.codec is None:
        for codes in regrouped(encode(coder.encoder, queries, progress), size):
            yield gallery.search(codes, k, probes)
        return
    waiting: list[tuple[Tensor, Tensor]] = []
    for batch, codes, tokens in coder.described(queries, progress):
        waiting.append((codes, tokens))
        is_the_last = batch.places[-1] == queries.places[-1]
        if is_the_last or sum(len(codes) for codes, _ in waiting) >= min(size, _MOST_QUERIES_WITH_TOKENS):
            if len(waiting) > 1:
                codes, tokens = map(torch.cat, zip(*waiting, strict=True))
            waiting.clear()
            for its_codes, its_tokens in zip(codes.split(size), tokens.split(size), strict=True):
                cosines, rows = gallery.search(its_codes, n_found, probes)
                scores, rows = _reranked(cosines, rows, its_tokens, depth, coder.codec, gallery)
                yield scores[:, :k], rows[:, :k]


@full_precision()
def _reranked(
    cosines: Tensor, rows: Tensor, tokens: Tensor, depth: int, codec: TokenCodec, gallery: Snapshot
) -> tuple[Tensor, Tensor]:
    """Score the first `depth` matches of each query again, and sort them.

    A score is a fifth of the cosine and four fifths of the tokens' agreement, as a share of the query's with
    itself. The later matches get the first part alone, and so stay behind, in their order.

    Args:
        cosines: Those of a search, best first, `(Q, k)`.
        rows: Its rows of `gallery`.
        tokens: The queries', `(Q, N, dim)`.

    Returns:
        The scores and the rows, on the host.
    """
    rows, own = rows.cpu(), codec.pack(tokens)
    scores = _SHARE_OF_THE_CODE * cosines
    depth = min(depth, rows.shape[1])
    n_others = min(depth, _MOST_AT_A_TIME)
    n_queries = tile_rows(tokens, (1 + n_others) * tokens.shape[1] ** 2 // 2)
    for start in range(0, len(rows), n_queries):
        for first in range(0, depth, n_others):
            some, ranks = slice(start, start + n_queries), slice(first, min(depth, first + n_others))
            stored = gallery.take("details", rows[some, ranks].numpy().ravel(), TOKENS)
            stored = stored.to(own.device, non_blocking=True).unflatten(0, rows[some, ranks].shape)
            packed = torch.cat([own[some, None], stored], 1)
            others = codec.unpack(packed.flatten(0, 1)).unflatten(0, packed.shape[:2])
            agreements = agreement(match_tokens(tokens[some], others)).add_(_TINY)
            shares = (agreements[:, 1:] / agreements[:, :1]).clamp_(max=1)
            scores[some, ranks].add_(shares, alpha=1 - _SHARE_OF_THE_CODE)
    scores, order = scores.cpu().clamp_(max=1).sort(dim=1, descending=True, stable=True)
    return scores, rows.gather(1, order)
