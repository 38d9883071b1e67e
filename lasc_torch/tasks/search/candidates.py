"""Which rows may be copies, and how alike they are, from what an index stores: no image is read."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch._support.progress import counted
from lasc_torch.backends.devices import tile_rows
from lasc_torch.learning.precision import full_precision
from lasc_torch.tasks.search.alignment import orientations
from lasc_torch.tasks.search.codec import TokenCodec
from lasc_torch.tasks.search.describing import SKETCH, SKETCH_SIDE, TOKENS
from lasc_torch.tasks.search.detail import blurred
from lasc_torch.tasks.search.exact import exact_search
from lasc_torch.tasks.search.matching import TokenMatches, agreement, match_tokens
from lasc_torch.tasks.search.snapshot import Snapshot, in_parts

_BY_SKETCH = 2
_QUERIES_AT_A_TIME = 1024
_SKETCHES_AT_A_TIME = 4096
_LEAST_COSINE = 0.15
_LEAST_STRENGTH = 0.06
_LEAST_SKETCH_COSINE = 0.8

Rows = NDArray[np.int64]


class Candidates:
    """Questions about a gallery's own rows.

    Args:
        gallery: The rows.
        codec: That of their tokens, on the device that does the work.
        probes: As for `Snapshot.search`.
        progress: Show bars on standard error.
    """

    def __init__(self, gallery: Snapshot, codec: TokenCodec, probes: int | None, progress: bool) -> None:
        self.gallery = gallery
        self.device = codec.mean.device
        self.progress = progress
        self.codec = codec
        self._probes = probes
        details = (self._take("details", rows, SKETCH).float() for rows in gallery.spans())
        self._sketches = [_detail_of(each).half() for each in details]

    def nearest_by_code(self, rows: Rows, k: int) -> Rows:
        """The `k` nearest of each row, itself among them."""
        parts = counted(in_parts(rows, _QUERIES_AT_A_TIME), "Finding candidates", len(rows), self.progress)
        found = (self.gallery.search(self._take("codes", part).float(), k, self._probes) for part in parts)
        return torch.cat([nearest for _, nearest in found]).numpy(force=True)

    def pairs_by_sketch(self) -> Iterator[Rows]:
        """Each row with those whose sketches are nearest in any orientation, which a code cannot tell."""
        k, nothing = min(len(self.gallery), _BY_SKETCH + 1), np.zeros(0, np.int64)
        for rows, sketches in zip(self.gallery.spans(), self._sketches, strict=True):
            cosines, nearest = exact_search(_turned(sketches).flatten(0, 1), self._sketches, k, nothing)
            best = cosines.view(len(rows), -1).topk(k).indices
            nearest = nearest.view(len(rows), -1).gather(1, best)
            yield np.stack([rows.repeat(k), nearest.numpy(force=True).ravel()], 1)

    def likenesses(self, pairs: Rows) -> NDArray[np.float32]:
        """By their tokens and by their sketches, `(P, 2)`. Each is 0 where it shows nothing in common."""
        likenesses = np.zeros((len(pairs), 2), np.float32)
        sketches = torch.cat(self._sketches)
        parts = in_parts(np.arange(len(pairs)), _SKETCHES_AT_A_TIME)
        for places in counted(parts, "Sifting", len(pairs), self.progress):
            ours, theirs = sketches[torch.from_numpy(pairs[places].T).to(self.device)]
            cosines = (_turned(ours) * theirs[:, None]).sum(2).amax(1)
            likenesses[places, 1] = F.threshold(cosines, _LEAST_SKETCH_COSINE, 0).numpy(force=True)
            codes = [self._take("codes", rows).float() for rows in pairs[places].T]
            near = places[(torch.linalg.vecdot(*codes) > _LEAST_COSINE).numpy(force=True)]
            for some in in_parts(near, tile_rows(sketches, self.codec.side**4 // 2)):
                matches = self.token_matches(pairs[some])
                are_strong = matches.strengths.mean(1) > _LEAST_STRENGTH
                likenesses[some, 0] = (agreement(matches) / self.codec.side**2 * are_strong).numpy(force=True)
        return likenesses

    def token_matches(self, pairs: Rows) -> TokenMatches:
        """From each pair's first to its second."""
        firsts, its_first = np.unique(pairs[:, 0], return_inverse=True)
        tokens = self.codec.unpack(self._take("details", np.concatenate([firsts, pairs[:, 1]]), TOKENS))
        ours = tokens[torch.from_numpy(its_first).to(self.device)]
        return TokenMatches(*(each[:, 0] for each in match_tokens(ours, tokens[len(firsts) :, None])))

    def _take(self, kind: str, rows: Rows, columns: slice = slice(None)) -> Tensor:
        return self.gallery.take(kind, rows, columns).to(self.device)


@full_precision()
def _detail_of(sketches: Tensor) -> Tensor:
    """Their detail, at length 1."""
    squares = sketches.view(-1, SKETCH_SIDE, SKETCH_SIDE)
    return F.normalize((squares - blurred(squares, 1.0)).flatten(1), dim=1, eps=0.1)


def _turned(sketches: Tensor) -> Tensor:
    """In their eight orientations, `(N, 8, 64)`."""
    return orientations(sketches.float().view(-1, SKETCH_SIDE, SKETCH_SIDE)).flatten(2)
