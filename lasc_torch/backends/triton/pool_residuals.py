"""VLAD's pooling, and the sums of k-means. Pairs of a descriptor and a centre are grouped as for LASC."""

import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.triton.blocks import load_centered
from lasc_torch.backends.triton.chunks import Chunks, find_chunk, load_items
from lasc_torch.backends.triton.launch import launch
from lasc_torch.backends.triton.tiles import padded

_PAIRS_AT_ONCE = 32
_MOST_DIMS_AT_ONCE = 128


@triton.jit(do_not_specialize=["n_groups", "n_centers"])
def residuals_kernel(
    values: tl.tensor,
    centers: tl.tensor,
    weights: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    n_groups: tl.tensor,
    n_centers: tl.tensor,
    out_sums: tl.tensor,
    out_mass: tl.tensor,
    D: tl.constexpr,
    K: tl.constexpr,
    CHUNK: tl.constexpr,
    PAIRS: tl.constexpr,
    DIMS: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    group, start, stop = find_chunk(program, keys, order, bounds, n_groups, CHUNK)
    center = centers + group % n_centers * D
    dims = tl.program_id(1) * DIMS + tl.arange(0, DIMS)
    sums = tl.zeros((PAIRS, DIMS), tl.float32)
    mass = tl.zeros((PAIRS,), tl.float32)
    while start < stop:
        pairs, live = load_items(order, start, stop, PAIRS)
        w = tl.load(weights + pairs, live, 0.0)
        sums += w[:, None] * load_centered(values, pairs // K, live, center, dims, D)
        mass += w
        start += PAIRS
    tl.store(out_sums + program * D + dims, tl.sum(sums, 0), dims < D)
    if tl.program_id(1) == 0:
        tl.store(out_mass + program, tl.sum(mass, 0))


def pool_residuals(
    values: Tensor, indices: Tensor, centers: Tensor, weights: Tensor, segments: Tensor, n_segments: int
) -> tuple[Tensor, ...]:
    n_centers, dim = centers.shape
    chunks = Chunks.by_segment(segments, n_segments, indices, n_centers)
    tables = [values.new_empty(chunks.n_programs, width) for width in (dim, 1)]
    dims_at_once = min(padded(dim), _MOST_DIMS_AT_ONCE)
    launch(
        residuals_kernel,
        (chunks.n_programs, triton.cdiv(dim, dims_at_once)),
        values.contiguous(),
        centers.contiguous(),
        weights.contiguous(),
        *chunks.arguments,
        n_centers,
        *tables,
        D=dim,
        K=indices.shape[1],
        CHUNK=chunks.length,
        PAIRS=_PAIRS_AT_ONCE,
        DIMS=dims_at_once,
    )
    return tuple(chunks.add_tails(table).unflatten(0, (n_segments, n_centers)) for table in tables)
