"""Every cluster's scatter in one launch, over points grouped by cluster."""

import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.triton.blocks import dot, load_centered, store_rows
from lasc_torch.backends.triton.chunks import Chunks, find_chunk, load_items
from lasc_torch.backends.triton.launch import launch_tuned
from lasc_torch.backends.triton.tiles import padded

_MOST_COLUMNS = 64
# Each chunk stores a whole scatter, so they are long.
_POINTS_PER_DIM = 8


@triton.jit(do_not_specialize=["n_groups"])
def scatters_kernel(
    values: tl.tensor,
    centers: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    n_groups: tl.tensor,
    out: tl.tensor,
    D: tl.constexpr,
    CHUNK: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    """The tile's rows and columns are dimensions, and its depth is points. The last group is passed over."""
    program = tl.program_id(0).to(tl.int64)
    cluster, start, stop = find_chunk(program, keys, order, bounds, n_groups, CHUNK)
    stop = tl.where(cluster < n_groups - 1, stop, start)
    down = tl.program_id(1) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    across = tl.program_id(2) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    total = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
    while start < stop:
        rows, live = load_items(order, start, stop, TILE_DEPTH)
        left = tl.where(live[:, None], load_centered(values, rows, live, centers + cluster * D, down, D), 0.0)
        total = dot(
            tl.trans(left), load_centered(values, rows, live, centers + cluster * D, across, D), total, MODE
        )
        start += TILE_DEPTH
    store_rows(out + program * D * D, down, down < D, across, total, D)


def cluster_scatters(values: Tensor, labels: Tensor, centers: Tensor) -> Tensor:
    n_clusters, dim = centers.shape
    chunks = Chunks(labels, n_clusters + 1, _POINTS_PER_DIM * padded(dim, least=128))
    scatters = values.new_empty(chunks.n_programs, dim, dim)
    columns = min(padded(dim), _MOST_COLUMNS)
    launch_tuned(
        scatters_kernel,
        lambda rows: (chunks.n_programs, triton.cdiv(dim, rows), triton.cdiv(dim, columns)),
        values.contiguous(),
        centers.contiguous(),
        *chunks.arguments,
        scatters,
        precision="float32",
        D=dim,
        CHUNK=chunks.length,
        TILE_COLUMNS=columns,
    )
    return chunks.add_tails(scatters)[:n_clusters].double()
