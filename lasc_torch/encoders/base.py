"""What every encoder shares: input forms, fitting from a sample, the pyramid, normalisation."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from itertools import chain
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from lasc_torch._support import checks
from lasc_torch._support.saving import Stored, stored_module
from lasc_torch._support.seeds import seeded
from lasc_torch.backends.registry import PRECISIONS, backend_names, using
from lasc_torch.bags import Bags
from lasc_torch.dictionary.base import Dictionary
from lasc_torch.dictionary.kmeans import KMEANS_BACKENDS
from lasc_torch.dictionary.sampling import Reservoir
from lasc_torch.encoders import inputs
from lasc_torch.encoders.inputs import Batch, Input, PerRow, Tokens
from lasc_torch.ops.normalize import normalize_code
from lasc_torch.ops.pyramid import Pyramid
from lasc_torch.ops.rows import Rows
from lasc_torch.ops.search_centers import search_centers

Levels = Sequence[Sequence[int]]
ONE_CELL = ((1, 1),)
POOLINGS = ("sum", "max")

MAX_FEATURES = 2**14
MAX_SIZE = 2**18
MAX_CODE = 2**26
MAX_DICTIONARY = 2**29
_MOST_SAMPLE_FLOATS = 5_000_000 * 128
_PIECE_FLOATS = 2**26
_SCALE_RANGE = (1e-15, 1e15)


def _full_precision(device: torch.device) -> AbstractContextManager[Any]:
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


class Encoder(nn.Module):
    """The base of all encoders: `fit` a dictionary, then call it on bags.

    The input is `Bags`, a list of `(N_i, D)` tensors, tokens `(B, N, D)` or a feature map
    `(B, D, H, W)`. The code is the flattening of `(cell, dictionary entry, order, width)`, in
    float32, or float64 for a float64 module. An empty bag gives zeros.

    Args:
        in_features: The descriptors' dimension, D.
        size: The number of dictionary entries, M.
        pyramid: `(rows, columns)` for each level. More than one cell needs positions.
        power: The exponent of the signed power, the first step of normalisation.
        block_norm: Each (cell, entry, order) block is divided by its norm to this power.
        trainable: Make the dictionary parameters, which start from where `fit` puts them.
        backend: `"auto"`, `"torch"` or `"triton"`.
        precision: What the Triton kernels may round a matrix product's inputs to: `"float32"`,
            `"tf32"` or `"bfloat16"`. Sums are float32 at every level.
    """

    fitted: Tensor
    dictionary: Dictionary
    pooling = "sum"
    samples_per_entry = 2_000
    """How many descriptors `fit` keeps for each dictionary entry, unless told otherwise."""

    def __init__(
        self,
        in_features: int,
        size: int,
        *,
        pyramid: Levels = ONE_CELL,
        power: float = 1.0,
        block_norm: float = 0.0,
        trainable: bool = False,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        super().__init__()
        self.in_features = checks.integer("in_features", in_features, 1, MAX_FEATURES)
        self.size = checks.integer("the dictionary's size", size, 1, MAX_SIZE)
        self._pyramid = Pyramid(pyramid)
        self.pyramid = self._pyramid.levels
        self.power = checks.between("power", checks.positive("power", power))
        self.block_norm = checks.between("block_norm", block_norm)
        self.trainable = bool(checks.one_of("trainable", trainable, (False, True)))
        self.backend = checks.one_of("backend", backend, backend_names())
        self.precision = checks.one_of("precision", precision, PRECISIONS)
        self.register_buffer("fitted", torch.tensor(False))
        # Mirrors `fitted`, so that a forward pass need not read it back from a GPU.
        self._known_fitted = False
        self.register_load_state_dict_post_hook(_note_loading)

    # What a subclass provides.

    def _set_shape(self, n_orders: int, width: int, floats_per_entry: int) -> None:
        """State the shape of an entry's part of the code, before allocating the dictionary."""
        self._entry_floats = n_orders * width
        self.out_features = self._pyramid.n_cells * self.size * self._entry_floats
        for what, count, most in (
            ("code", max(self.out_features, self._pooled_floats), MAX_CODE),
            ("dictionary", self.size * floats_per_entry, MAX_DICTIONARY),
        ):
            if count > most:
                raise ValueError(
                    f"the {what} would hold {count:,} numbers and the limit is {most:,}; "
                    "use a smaller dictionary or pyramid"
                )

    def _fit(self, points: Tensor, seed: int, kmeans_backend: str) -> None:
        raise NotImplementedError

    def _pool(self, rows: Rows) -> Tensor:
        """The sums in each segment, `(segments, M, orders, width)`."""
        raise NotImplementedError

    def _floats_per_row(self) -> int:
        """The working memory that `_pool` needs for a row, roughly."""
        return 4 * self.in_features + 64

    # Encoding.

    def forward(
        self, x: Input, mask: Tensor | None = None, xy: PerRow = None, weights: PerRow = None
    ) -> Tensor:
        """Encode each bag, `(B, out_features)`. This is `normalize(pool(x))`.

        Args:
            mask: For tokens `(B, N)`, for a feature map `(B, H, W)`; True keeps.
            xy: Positions in [0, 1], `(B, N, 2)` or `(N, 2)` for tokens. A feature map has its own.
            weights: A factor on each descriptor's code, shaped like `mask`, or a list for a list.
        """
        return self._encode(inputs.as_batch(x, mask, xy, weights), self.normalize)

    def pool(self, x: Input, mask: Tensor | None = None, xy: PerRow = None, weights: PerRow = None) -> Tensor:
        """The sums before normalisation, `(B, cells, M, orders, width)`. A bag's parts add up."""
        return self._encode(inputs.as_batch(x, mask, xy, weights), lambda pooled: pooled)

    def normalize(self, pooled: Tensor) -> Tensor:
        """From `pool`'s sums to codes: a signed power, then by block, by cell and as a whole."""
        return normalize_code(pooled, self.power, self.block_norm)

    def _encode(self, batch: Batch, finish: Callable[[Tensor], Tensor]) -> Tensor:
        self.check_fitted()
        with _full_precision(self.device):
            if isinstance(batch, Tokens) and torch.compiler.is_compiling():
                return finish(self._pool_piece(batch))
            n_bags, out = inputs.count_bags(batch), None
            merge = torch.add if self.pooling == "sum" else torch.maximum
            for run, parts in self._pieces(batch):
                result = finish(reduce(merge, map(self._pool_piece, parts)))
                if len(result) == n_bags:
                    return result
                if out is None:
                    out = result.new_empty(n_bags, *result.shape[1:])
                out[run] = result
            if out is not None:
                return out
            nothing = torch.zeros(0, self.in_features, device=self.device)
            return finish(self._pool_piece(Bags(nothing, (0, 0), nothing.new_zeros(0, 2))))[:0]

    def _pieces(self, batch: Batch) -> Iterator[tuple[slice, Sequence[Tokens | Bags]]]:
        most_rows = _PIECE_FLOATS // self._floats_per_row()
        most_floats = _PIECE_FLOATS // 2
        if self.device.type == "cpu":
            # Smaller pieces stay in the cache, and keep float32 sums short enough to be exact.
            most_rows, most_floats = min(most_rows, 2**16), most_floats // 8
        most_bags = most_floats // max(self.out_features, self._pooled_floats)
        return inputs.pieces(batch, max(1, most_rows), max(1, most_bags))

    def _pool_piece(self, piece: Tokens | Bags) -> Tensor:
        self._check_descriptors(piece.values)
        rows = inputs.as_rows(piece, self.dtype, self._pyramid)
        return self._pyramid.cells(self._pool(rows), self.pooling)

    def _nearest(self, values: Tensor, centers: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Minus the squared distances to the k nearest centres, and their indices."""
        return search_centers(values, centers.to(values.dtype), k, **self._options)[:2]

    @property
    def _options(self) -> dict[str, Any]:
        return {"backend": self.backend, "precision": self.precision}

    @contextmanager
    def _computing(self, descriptors: Tensor) -> Iterator[Tensor]:
        """For methods that take a plain matrix: check it, cast it, and hold off autocast."""
        self.check_fitted()
        if not isinstance(descriptors, Tensor) or descriptors.ndim != 2:
            raise ValueError("descriptors must be an (N, D) tensor, such as bags.values")
        self._check_descriptors(descriptors)
        with _full_precision(self.device):
            yield descriptors.to(self.dtype).contiguous()

    # Fitting.

    def fit(
        self,
        x: Input,
        mask: Tensor | None = None,
        *,
        seed: int = 0,
        max_samples: int | None = None,
        kmeans: str = "auto",
    ) -> Self:
        """Fit the dictionary in place, on any input of `forward` or on an `(N, D)` matrix.

        Args:
            max_samples: The size of the even sample that is fitted. The default grows with the
                dictionary, up to five million SIFT descriptors or as many bytes.
            kmeans: The k-means backend: `"auto"`, `"faiss"` or `"torch"`.
        """
        return self._fit_stream(self._points(x, mask), seed, max_samples, kmeans)

    def fit_batches(
        self, batches: Iterable[Input], *, seed: int = 0, max_samples: int | None = None, kmeans: str = "auto"
    ) -> Self:
        """`fit` on a stream of inputs of any length, such as a `DataLoader`, in bounded memory."""
        stream = (points for x in batches for points in self._points(_without_labels(x), None))
        return self._fit_stream(stream, seed, max_samples, kmeans)

    @property
    def default_max_samples(self) -> int:
        most = min(self.size * self.samples_per_entry, 5_000_000)
        return max(self.size, min(most, _MOST_SAMPLE_FLOATS // self.in_features))

    def _points(self, x: Input, mask: Tensor | None) -> Iterator[Tensor]:
        if isinstance(x, Tensor) and x.ndim == 2:
            x, mask = x[None], mask if mask is None else mask[None]
        for _, parts in self._pieces(inputs.as_batch(x, mask, None, None)):
            for part in parts:
                rows = inputs.as_rows(part, self.dtype, None)
                points = rows.values if rows.weights is None else rows.values[rows.weights != 0]
                points = points.detach().to(self.device)
                self._check_descriptors(points)
                if not points.sum().isfinite():
                    raise ValueError(
                        "the descriptors hold NaN or infinite values; drop or mask them before fit"
                    )
                yield points

    @torch.no_grad()
    def _fit_stream(self, stream: Iterable[Tensor], seed: int, max_samples: int | None, kmeans: str) -> Self:
        checks.one_of("kmeans", kmeans, KMEANS_BACKENDS)
        if max_samples is None:
            max_samples = self.default_max_samples
        capacity = checks.integer("max_samples", max_samples, self.size)
        points = Reservoir(capacity, seeded(seed)).extend(stream).rows
        if len(points) < self.size:
            raise ValueError(
                f"a dictionary of {self.size} entries needs at least as many descriptors, and there "
                f"are {len(points)}; give more data or use a smaller dictionary"
            )
        largest = max(abs(float(extreme)) for extreme in points.aminmax())
        if largest and not _SCALE_RANGE[0] <= largest <= _SCALE_RANGE[1]:
            raise ValueError(
                f"the descriptors reach {largest:.0e}, too far from 1 to square in float32; rescale them"
            )
        with _full_precision(self.device), using(self.backend):
            self._fit(points, seed, kmeans)
        self.fitted.fill_(True)
        self._known_fitted = True
        return self

    # State.

    @property
    def device(self) -> torch.device:
        return self.fitted.device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the arithmetic and of the codes."""
        stored = next(chain(self.dictionary.parameters(), self.dictionary.buffers())).dtype
        return torch.float64 if stored == torch.float64 else torch.float32

    @property
    def _pooled_floats(self) -> int:
        return self._pyramid.n_regions * self.size * self._entry_floats

    @property
    def is_fitted(self) -> bool:
        if not self._known_fitted and not self.fitted.is_meta:
            self._known_fitted = bool(self.fitted)
        return self._known_fitted

    def check_fitted(self) -> None:
        if not self.is_fitted:
            raise RuntimeError(f"this {type(self).__name__} is not fitted: call fit or load_state_dict first")

    def _check_descriptors(self, values: Tensor) -> None:
        if values.shape[-1] != self.in_features:
            raise ValueError(
                f"the descriptors have D={values.shape[-1]} but in_features={self.in_features}; "
                "tokens are (B, N, D) and a feature map is (B, D, H, W)"
            )
        if values.device != self.device:
            raise ValueError(
                f"the descriptors are on {values.device} and the encoder on {self.device}; "
                "move one with .to()"
            )

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments: `type(encoder)(**encoder.settings())` is a blank copy."""
        names = list(inspect.signature(type(self)).parameters)
        return {name: getattr(self, "size" if i == 1 else name) for i, name in enumerate(names)}

    def _to_stored(self) -> Stored:
        return stored_module(self) if self.is_fitted else Stored(self.settings(), {})

    def extra_repr(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = {name: v for name, v in self.settings().items() if v != defaults[name].default}
        return ", ".join(f"{name}={value!r}" for name, value in changed.items())


E = TypeVar("E", bound=Encoder)


def with_settings(encoder: E, **changes: Any) -> E:
    """A copy with the same dictionary, and other settings that do not change its shape."""
    other = type(encoder)(**encoder.settings() | changes).to(encoder.device, encoder.dtype)
    other.load_state_dict(encoder.state_dict())
    return other


def _note_loading(encoder: Encoder, _: Any) -> None:
    encoder._known_fitted = not encoder.fitted.is_meta and bool(encoder.fitted)


def _without_labels(batch: Any) -> Any:
    """A `DataLoader` over a `TensorDataset` yields `[inputs]` or `[inputs, labels]`."""
    if isinstance(batch, list | tuple) and batch:
        first, last = batch[0], batch[-1]
        if isinstance(first, Bags) or getattr(first, "ndim", 2) > 2 or getattr(last, "ndim", 2) < 2:
            return first
    return batch
