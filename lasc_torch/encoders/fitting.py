"""From what `fit` and `fit_batches` are given to the sample that a dictionary is fitted on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lasc_torch._support.seeds import seeded
from lasc_torch.bags import Bags, as_tensor
from lasc_torch.dictionary.sampling import Reservoir
from lasc_torch.encoders.inputs import Batch, as_batch, as_rows
from lasc_torch.encoders.pieces import Piece

_SMALLEST_SCALE = 1e-15
_LARGEST_SCALE = 1e15
_MASK_KEYS = ("attention_mask", "mask")


def as_fitting_batch(x: Any, mask: Any) -> Batch:
    """Check an input of `fit`, which takes NumPy arrays and a plain `(N, D)` matrix too."""
    if not isinstance(x, Tensor) and hasattr(x, "__array__"):
        x = np.asarray(x)
        x = list(x) if x.dtype == object else as_tensor(x, "x")
    if isinstance(x, Tensor) and x.ndim == 2:
        x = x[None]
        mask = None if mask is None else mask[None]
    return as_batch(x, mask, placed=False)


def input_and_mask(batch: Any, dim: int) -> tuple[Any, Tensor | None]:
    """Take a `DataLoader`'s batch apart: `inputs`, `(inputs, labels)`, `(tokens, mask, labels)` and so on."""
    if isinstance(batch, Mapping):
        return _from_a_dict(batch, dim)
    if not isinstance(batch, list | tuple) or _is_list_of_bags(batch):
        return batch, None
    if all(isinstance(field, Bags) for field in batch):
        return Bags.cat(batch), None
    x, *other_fields = batch
    masks = [field for field in other_fields if _is_mask(field, x)]
    if len(masks) > 1:
        raise ValueError("a batch holds several tensors that could be its mask; yield (tokens, mask) alone")
    return x, as_tensor(masks[0], "mask").flatten(1) != 0 if masks else _mask_among_lengths(other_fields, x)


def _from_a_dict(batch: Mapping[Any, Any], dim: int) -> tuple[Any, Tensor | None]:
    keys = [key for key, field in batch.items() if _holds_descriptors(field, dim)]
    # A plain matrix beside bags is more likely to be their pooled form.
    keys = [key for key in keys if getattr(batch[key], "ndim", None) != 2] or keys
    if len(keys) != 1:
        raise ValueError(
            f"a batch must hold one input of floats with D={dim}, and of its keys {list(batch)}, "
            f"{keys or 'none'} could be that; yield (tokens, mask) alone"
        )
    x = batch[keys[0]]
    for key in _MASK_KEYS:
        if batch.get(key) is not None:
            return x, as_tensor(batch[key], key)
    for key in batch:
        if "mask" in str(key).lower():
            raise ValueError(f'{key!r} may keep tokens or drop them; yield a "mask" in which True keeps')
    return x, _mask_among_lengths(batch.values(), x)


def _holds_descriptors(field: Any, dim: int) -> bool:
    if isinstance(field, list) and field:
        return _is_list_of_bags(field) and _holds_descriptors(field[0], dim)
    values = field.values if isinstance(field, Bags) else field
    if not isinstance(values, Tensor | np.ndarray) or "float" not in str(values.dtype) or values.ndim < 2:
        return False
    return values.shape[1 if values.ndim == 4 else -1] == dim


def _mask_among_lengths(fields: Iterable[Any], x: Any) -> Tensor | None:
    if not isinstance(x, Tensor) or x.ndim != 3 or x.is_nested:
        return None
    return next((mask for field in fields if (mask := _mask_from_lengths(field, x)) is not None), None)


def _mask_from_lengths(field: Any, tokens: Tensor) -> Tensor | None:
    """Integers are lengths, and not labels, if all that lies past them is one value of padding."""
    if not isinstance(field, Tensor) or field.shape != tokens.shape[:1] or field.is_floating_point():
        return None
    is_kept = torch.arange(tokens.shape[1], device=tokens.device) < field.to(tokens.device)[:, None]
    first_padding = tokens.flatten(0, 1)[is_kept.flatten().int().argmin(0, keepdim=True), :1]
    is_padding = torch.isclose(tokens, first_padding, rtol=0, atol=0, equal_nan=True).all(2)
    return is_kept if is_kept.any() and not is_kept.all() and (is_kept | is_padding).all() else None


def _is_list_of_bags(fields: Sequence[Any]) -> bool:
    return all(field is None or getattr(field, "ndim", None) == 2 for field in fields)


def _is_mask(field: Any, x: Any) -> bool:
    """Whether `field` has a truth value for each descriptor of the tokens or feature map `x`."""
    if not all(isinstance(each, Tensor | np.ndarray) for each in (field, x)):
        return False
    if field.ndim < 2 or x.ndim < 3 or getattr(x, "is_nested", False):
        return False
    n_descriptors = x.shape[1] if x.ndim == 3 else x.shape[2] * x.shape[3]
    flat = as_tensor(field, "mask").flatten(1)
    if flat.shape != (len(x), n_descriptors):
        return False
    if flat.dtype == torch.bool:
        return True
    # Zeros alone are the token types of single sentences.
    if not ((flat == 0) | (flat == 1)).all() or not flat.any():
        return False
    is_padded_at_one_end = (flat[:, 1:] != flat[:, :-1]).sum(1) <= 1
    if flat.is_floating_point() or not (is_padded_at_one_end & flat.any(1)).all():
        raise ValueError(
            f"a batch holds a 0 or 1 for each token, in {flat.dtype}, unlike an attention mask: "
            "if that is a mask, yield it as bool, and if those are labels, leave them out"
        )
    return True


def usable_points(piece: Piece, dtype: torch.dtype) -> Tensor:
    """A piece's descriptors, `(n, D)`, without those that are masked or weigh nothing."""
    rows = as_rows(piece, dtype, None)
    points = rows.values if rows.weights is None else rows.values[rows.weights != 0]
    if not points.sum().isfinite():
        raise ValueError("the descriptors hold NaN or infinite values; drop or mask them before fit")
    return points.detach()


def even_sample(stream: Iterable[Tensor], most: int, n_entries: int, seed: int) -> Tensor:
    """Up to `most` of the stream's rows, checked to be enough for a dictionary of `n_entries`."""
    points = Reservoir(most, seeded(seed)).extend(stream).rows
    if len(points) < n_entries:
        raise ValueError(
            f"a dictionary of {n_entries} entries needs at least as many descriptors, and there "
            f"are {len(points)}; give more data or use a smaller dictionary"
        )
    largest = max(abs(float(extreme)) for extreme in points.aminmax())
    if largest != 0 and not _SMALLEST_SCALE <= largest <= _LARGEST_SCALE:
        raise ValueError(
            f"the descriptors reach {largest:.0e}, too far from 1 to square in float32; rescale them"
        )
    return points
