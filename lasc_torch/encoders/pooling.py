"""Pooling the codes that an encoder's `code_descriptors` gives."""

from torch import Tensor

from lasc_torch.backends.devices import add_rows, is_free_to_read
from lasc_torch.ops.rows import Rows


def pool_codes(rows: Rows, entries: Tensor, codes: Tensor, n_entries: int, pooling: str) -> Tensor:
    """Pool each descriptor's codes into its entries. It is differentiable.

    Args:
        rows: The descriptors. Their own weights multiply the codes.
        entries: Each one's entries, `(N, k)`.
        codes: What it adds to those, `(N, k, orders, width)`.
        n_entries: M.
        pooling: `"sum"` or `"max"`.

    Returns:
        `(segments, M, orders, width)`.
    """
    # An entry out of range would land in another bag's sums.
    if is_free_to_read(entries) and ((entries < 0) | (entries >= n_entries)).any():
        raise ValueError(f"code_descriptors must give entries from 0 to size - 1 = {n_entries - 1}")
    if rows.weights is not None:
        # A masked descriptor is coded as zeros would be, which may be NaN.
        weights = rows.weights[:, None, None, None]
        codes = codes.where((weights != 0) | codes.isfinite(), 0) * weights
    keys = (rows.segments[:, None] * n_entries + entries).flatten()
    codes = codes.flatten(0, 1)
    pooled = codes.new_zeros(rows.n_segments * n_entries, *codes.shape[1:])
    if pooling == "sum":
        add_rows(pooled, keys, codes)
    else:
        pooled = pooled.scatter_reduce(0, keys[:, None, None].expand_as(codes), codes, "amax")
    return pooled.unflatten(0, (rows.n_segments, n_entries))
