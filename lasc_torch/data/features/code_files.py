"""Codes on disk: a `.npy` matrix written as it is computed, and each row's path beside it."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from lasc_torch._support.files import replacing
from lasc_torch._support.resources import require_disk

PATHS_SUFFIX = ".paths.txt"


def paths_file(codes: Path) -> Path:
    """The list of paths that goes with a file of codes."""
    return codes.with_suffix(PATHS_SUFFIX)


def write_codes(out: Path, batches: Iterable[Tensor], paths: Sequence[Path], half: bool) -> tuple[int, int]:
    """Write codes and their paths. Neither file changes unless all codes arrive.

    Args:
        out: The `.npy` file.
        batches: The codes in order, each `(B, code size)`.
        paths: Each row's image.
        half: Whether to store float16.

    Returns:
        The matrix's shape.
    """
    for path in map(str, paths):
        if "\n" in path or "\r" in path:
            raise ValueError(f"the name {path!r} holds a line break; rename it")
    dtype = np.dtype("<f2" if half else "<f4")
    shape = (len(paths), 0)
    with replacing(paths_file(out)) as listing, replacing(out) as partial, partial.open("wb") as file:
        listing.write_text("".join(f"{path}\n" for path in paths), "utf-8", "surrogateescape")
        for number, batch in enumerate(batches):
            if number == 0:
                shape = (len(paths), batch.shape[1])
                size = math.prod(shape) * dtype.itemsize
                require_disk("the codes", size, partial.parent, "use --float16 or another disk")
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(batch.numpy(force=True).astype(dtype, copy=False).tobytes())
    return shape
