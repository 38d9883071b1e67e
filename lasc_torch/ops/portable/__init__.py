"""The ops in operators that every runtime has, which is what `torch.export` and ONNX are given.

No shape here depends on the numbers in a tensor, and the batch's size may be symbolic.
"""

from lasc_torch.ops.portable.color import dense_color
from lasc_torch.ops.portable.pooling import (
    pool_equal_bags,
    pool_moments,
    pool_products,
    pool_residuals,
    pool_sparse,
)
from lasc_torch.ops.portable.sift import dense_sift
from lasc_torch.ops.portable.subspaces import center_scores, project, subspace_scores

__all__ = [
    "center_scores",
    "dense_color",
    "dense_sift",
    "pool_equal_bags",
    "pool_moments",
    "pool_products",
    "pool_residuals",
    "pool_sparse",
    "project",
    "subspace_scores",
]
