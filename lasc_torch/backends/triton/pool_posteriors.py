"""The Fisher vector's posteriors and pooling, as two products with `[u, u^2]`, which is never stored.

The first kernel writes each descriptor's log-likelihoods, `(N, M)`. The second turns them into
posteriors as it reads them, and sums over each segment. `StandardMixture` defines u.
"""

import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.mixture import LEAST_POSTERIOR, StandardMixture
from lasc_torch.backends.triton.blocks import dot, load_centered, load_rows, store_rows
from lasc_torch.backends.triton.chunks import Chunks, find_chunk, load_items
from lasc_torch.backends.triton.launch import launch_tuned
from lasc_torch.backends.triton.tiles import padded
from lasc_torch.backends.triton.winners import add_exponentials

_LEAST_POSTERIOR = tl.constexpr(LEAST_POSTERIOR)
_MOST_COLUMNS = 64
# Each chunk stores sums for the whole mixture, so they are long.
_ROWS_PER_CHUNK = 1024


@triton.jit
def _powers(
    values: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    origin: tl.tensor,
    unit: tl.tensor,
    columns: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:
    """`[u, u^2]` at `columns`. Columns past those hold finite numbers."""
    is_square = columns >= D
    dims = tl.where(is_square, columns - D, columns)
    u = load_centered(values, rows, live, origin, dims, D) * (1 / tl.load(unit))
    return tl.where(is_square[None, :], u * u, u)


@triton.jit(do_not_specialize=["n_rows"])
def likelihoods_kernel(
    values: tl.tensor,
    origin: tl.tensor,
    unit: tl.tensor,
    slopes: tl.tensor,
    intercepts: tl.tensor,
    out_logits: tl.tensor,
    out_peaks: tl.tensor,
    out_masses: tl.tensor,
    n_rows: tl.tensor,
    D: tl.constexpr,
    M: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    live = rows < n_rows
    peak = tl.full((TILE_ROWS,), float("-inf"), tl.float32)
    mass = tl.zeros((TILE_ROWS,), tl.float32)
    for first_component in range(0, M, TILE_COLUMNS):
        components = first_component + tl.arange(0, TILE_COLUMNS)
        logits = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
        for first_column in range(0, 2 * D, TILE_DEPTH):
            columns = first_column + tl.arange(0, TILE_DEPTH)
            powers = _powers(values, rows, live, origin, unit, columns, D)
            factors = load_rows(slopes, components, components < M, columns, 2 * D)
            logits = dot(powers, tl.trans(factors), logits, MODE)
        logits += tl.load(intercepts + components, components < M, float("-inf"))[None, :]
        store_rows(out_logits, rows, live, components, logits, M)
        peak, mass = add_exponentials(peak, mass, logits)
    # As one log-sum-exp, these two would lose the mass's digits to a large peak.
    tl.store(out_peaks + rows, peak, live)
    tl.store(out_masses + rows, mass, live)


@triton.jit(do_not_specialize=["n_groups"])
def posteriors_kernel(
    values: tl.tensor,
    origin: tl.tensor,
    unit: tl.tensor,
    logits: tl.tensor,
    peaks: tl.tensor,
    masses: tl.tensor,
    weights: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    n_groups: tl.tensor,
    out: tl.tensor,
    D: tl.constexpr,
    M: tl.constexpr,
    CHUNK: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    """Sum `w q [u, u^2, 1]`. The tile's rows are components, and its depth is descriptors."""
    program = tl.program_id(0).to(tl.int64)
    _, start, stop = find_chunk(program, keys, order, bounds, n_groups, CHUNK)
    components = tl.program_id(1) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    columns = tl.program_id(2) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    sums = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
    total_shares = tl.zeros((TILE_ROWS,), tl.float32)
    while start < stop:
        rows, live = load_items(order, start, stop, TILE_DEPTH)
        below_peak = load_rows(logits, rows, live, components, M) - tl.load(peaks + rows, live, 0.0)[:, None]
        posteriors = tl.exp(below_peak) * (1 / tl.load(masses + rows, live, 1.0))[:, None]
        posteriors = tl.where(posteriors <= _LEAST_POSTERIOR, 0.0, posteriors)
        shares = posteriors * tl.load(weights + rows, live, 0.0)[:, None]
        sums = dot(tl.trans(shares), _powers(values, rows, live, origin, unit, columns, D), sums, MODE)
        total_shares += tl.sum(shares, 0)
        start += TILE_DEPTH
    out_rows = out + (program * M + components) * (2 * D + 1)
    tl.store(
        out_rows[:, None] + columns[None, :], sums, (components < M)[:, None] & (columns < 2 * D)[None, :]
    )
    if tl.program_id(2) == 0:
        tl.store(out_rows + 2 * D, total_shares, components < M)


def pool_posteriors(
    values: Tensor,
    means: Tensor,
    log_variances: Tensor,
    log_priors: Tensor,
    weights: Tensor | None,
    segments: Tensor,
    n_segments: int,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor]:
    n_components, dim = means.shape
    values = values.contiguous()
    mixture = StandardMixture(means, log_variances, log_priors)
    chunks = Chunks(segments, n_segments, _ROWS_PER_CHUNK)
    power_sums = values.new_empty(chunks.n_programs, n_components, 2 * dim + 1)
    columns = min(padded(2 * dim), _MOST_COLUMNS)
    launch_tuned(
        posteriors_kernel,
        lambda rows: (chunks.n_programs, triton.cdiv(n_components, rows), triton.cdiv(2 * dim, columns)),
        values,
        mixture.origin,
        mixture.unit,
        *_likelihoods(values, mixture),
        values.new_ones(len(values)) if weights is None else weights.contiguous(),
        *chunks.arguments,
        power_sums,
        precision=precision,
        D=dim,
        M=n_components,
        CHUNK=chunks.length,
        TILE_COLUMNS=columns,
    )
    return mixture.moments(chunks.add_tails(power_sums))


def _likelihoods(values: Tensor, mixture: StandardMixture) -> tuple[Tensor, Tensor, Tensor]:
    """The log-likelihoods `(N, M)`, each row's largest, and its sum of `exp(logit - largest)`."""
    n_rows, dim = values.shape
    n_components = len(mixture.means)
    logits = values.new_empty(n_rows, n_components)
    peaks = values.new_empty(n_rows)
    masses = values.new_empty(n_rows)
    launch_tuned(
        likelihoods_kernel,
        lambda tile_rows: (triton.cdiv(n_rows, tile_rows),),
        values,
        mixture.origin,
        mixture.unit,
        mixture.coefficients[:, :-1].contiguous(),
        mixture.coefficients[:, -1].contiguous(),
        logits,
        peaks,
        masses,
        n_rows,
        # These are small differences of large terms, and go into an exponential.
        precision="float32",
        D=dim,
        M=n_components,
        TILE_COLUMNS=min(padded(n_components), _MOST_COLUMNS),
    )
    return logits, peaks, masses
