"""What differs between devices besides the backend: memory, precision, waits, and repeatable sums."""

import torch
from torch import Tensor

from lasc_torch.backends.cpu import memory

_TILE_FLOATS_IN_A_CACHE = 2**20
_TILE_FLOATS_ON_A_GPU = 2**25
_LARGE_PRODUCT = 2**23


def tile_rows(like: Tensor, floats_per_row: int) -> int:
    """Rows to a tile: one that stays in a CPU's cache, or one that keeps a GPU busy."""
    floats = _TILE_FLOATS_IN_A_CACHE if like.is_cpu else _TILE_FLOATS_ON_A_GPU
    return max(1, floats // max(1, floats_per_row))


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """`like.new_empty(shape)`, in huge pages on a CPU, where those are quicker to fill and to read."""
    return memory.empty(*shape, dtype=like.dtype) if like.is_cpu else like.new_empty(shape)


def is_free_to_read(tensor: Tensor) -> bool:
    """Whether a check can look at the numbers without stalling a GPU or breaking a traced graph."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def is_capturing(device: torch.device) -> bool:
    """Whether work on `device` is going into a CUDA graph."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def add_rows(table: Tensor, rows: Tensor, additions: Tensor) -> None:
    """`table[rows] += additions`, with repeated rows added in the same order every time."""
    if table.is_cpu:
        table.index_add_(0, rows, additions)
    else:
        table.index_put_((rows,), additions, accumulate=True)


def has_fast_float64(device: torch.device) -> bool:
    """Consumer GPUs multiply float64 at a thirty-second of float32's speed, or less."""
    return device.type == "cpu"


def has_bfloat16(device: torch.device) -> bool:
    """Whether torch multiplies bfloat16 there with instructions made for it, and so faster than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0) and not torch.version.hip
    return device.type == "cpu" and _has_one_dnn_on_avx512() and torch.cpu.get_capabilities()["avx512_bf16"]


def row_products(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`torch.mm(left, right.T, out=out)`, quicker on a CPU.

    On AMD's processors torch's own float32 product leaves AVX-512 unused, and takes twice oneDNN's time.
    With one row on the right it takes several times as long as to multiply and add.
    """
    suits = all(
        each.is_cpu and each.dtype == torch.float32 and each.is_contiguous() and not each.requires_grad
        for each in (left, right)
    )
    if suits and len(right) == 1 and left.numel() <= _TILE_FLOATS_IN_A_CACHE:
        return torch.sum(left * right, 1, keepdim=True, out=out)
    is_exact = float32_product_precision(left.device) in ("none", "ieee")
    if suits and is_exact and left.numel() * len(right) >= _LARGE_PRODUCT and _has_one_dnn_on_avx512():
        products = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
        return products if out is None else out.copy_(products)
    return torch.mm(left, right.T, out=out)


def _has_one_dnn_on_avx512() -> bool:
    one_dnn = torch.backends.mkldnn
    return bool(
        one_dnn.is_available() and one_dnn.enabled and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )


def float32_product_precision(device: torch.device) -> str:
    """What the user lets torch round a float32 product to: `"none"`, `"ieee"`, `"tf32"` or `"bf16"`."""
    library = torch.backends.mkldnn if device.type == "cpu" else torch.backends.cuda
    return library.matmul.fp32_precision
