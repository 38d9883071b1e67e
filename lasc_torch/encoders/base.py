"""What every encoder shares: the hooks that a method writes, and the way from bags to codes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.backends.budget import Extent, piece_limit
from lasc_torch.backends.registry import PRECISIONS, backend_names, using
from lasc_torch.bags import Bags
from lasc_torch.dictionary.base import Dictionary
from lasc_torch.dictionary.kmeans import KMEANS_BACKENDS, searching_in
from lasc_torch.encoders import fitting, inputs, pieces, state
from lasc_torch.encoders.inputs import Batch, Input, PerRow, Tokens
from lasc_torch.encoders.pieces import Piece
from lasc_torch.encoders.pooling import pool_codes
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
_MOST_SAMPLES = 5_000_000
_MOST_SAMPLE_FLOATS = _MOST_SAMPLES * 128


class Encoder(state.EncoderState):
    """The base of all encoders: `fit` a dictionary, then call it on bags.

    An encoder of one's own calls `allocate` in its constructor, writes `fit_dictionary` and
    `code_descriptors`, and keeps each argument of its constructor as an attribute of the same name.

    Args:
        in_features: The descriptors' dimension, D.
        size: The number of dictionary entries, M.
        pyramid: `(rows, columns)` for each level. More than one cell needs positions.
        power: The exponent of the signed power, the first step of normalisation.
        block_norm: Each (cell, entry, order) block is divided by its norm to this power.
        trainable: Make the dictionary parameters, which start from where `fit` puts them.
        backend: `"auto"`, `"cpu"`, `"triton"` or `"torch"`. It holds for fitting as for encoding.
        precision: What the kernels may round a matrix product's inputs to. `"int8"` is 8 bits on a CPU,
            in the k-means of `fit` too, and bfloat16 on a GPU. `"tf32"` and `"bfloat16"` act only on a GPU.
            `"auto"` lets a task choose, and is `"float32"` until one has. Sums are float32 at every level.

    Attributes:
        out_features: The length of a code.
        dictionary: The module that holds what `fit` learns.

    Shape:
        - Input: `Bags`, a list of `(N_i, D)` tensors, a nested tensor `(B, N_i, D)`, tokens `(B, N, D)`
          or a feature map `(B, D, H, W)`.
        - Output: `(B, out_features)`, the flattening of `(cell, entry, order, width)`. It is float32, or
          float64 for a float64 module. A module cast to half precision gives that for input in it.
          An empty bag gives zeros.

    Example:
        >>> class CentredSum(Encoder):
        ...     def __init__(self, in_features):
        ...         super().__init__(in_features, 1)
        ...         self.allocate((1, in_features), mean=(in_features,))
        ...
        ...     def fit_dictionary(self, points, seed, kmeans):
        ...         self.dictionary.mean.copy_(points.mean(0))
        ...
        ...     def code_descriptors(self, descriptors):
        ...         entries = descriptors.new_zeros(len(descriptors), 1, dtype=torch.int64)
        ...         return entries, (descriptors - self.dictionary.mean)[:, None, None]
        >>> CentredSum(2).fit(torch.ones(9, 2))([torch.tensor([[4.0, 5.0]])])
        tensor([[0.6000, 0.8000]])
    """

    after_fitting: ClassVar[tuple[str, ...]] = ("pyramid", "pooling", "trainable", "backend", "precision")
    after_pooling: ClassVar[tuple[str, ...]] = ("power", "block_norm")

    dictionary: Dictionary
    pooling = "sum"
    """How the codes of a cell's descriptors combine: `"sum"`, or `"max"`, which is never below zero."""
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
        self.precision = checks.one_of("precision", precision, ("auto", *PRECISIONS))

    # What a subclass calls and writes.

    def allocate(self, code_shape: tuple[int, int], **shapes: tuple[int, ...]) -> None:
        """State the shape of the code, and make the dictionary. A subclass's constructor calls this.

        Args:
            code_shape: `(orders, width)`, an entry's part of a code. `block_norm` scales each order alone.
            **shapes: The shape of each tensor of `self.dictionary`, by name. `fit_dictionary` finds zeros.
        """
        n_floats = sum(torch.Size(shape).numel() for shape in shapes.values())
        self._set_shape(*code_shape, n_floats // self.size)
        self._code_shape = tuple(code_shape)
        self.dictionary = Dictionary(self.trainable, **shapes)

    def fit_dictionary(self, points: Tensor, seed: int, kmeans: str) -> None:
        """The hook that fills the dictionary, in place. It runs without gradients or autocast.

        Args:
            points: An even sample of the descriptors, `(N, D)`: finite, and at least `size` of them.
            seed: The seed of all that is random.
            kmeans: The `backend` for `lt.kmeans`.
        """
        raise NotImplementedError(f"{type(self).__name__} must write the method fit_dictionary")

    def code_descriptors(self, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        """The hook that codes each descriptor alone. Weights, the pyramid and pooling are done for it.

        Args:
            descriptors: `(N, D)`, in the module's dtype. N may be 0.

        Returns:
            The k entries that each descriptor adds to, `(N, k)`, and what it adds, `(N, k, orders, width)`.
        """
        raise NotImplementedError(f"{type(self).__name__} must write the method code_descriptors")

    # What the library's own encoders use instead, so that no descriptor's code is ever stored.

    def _set_shape(self, n_orders: int, width: int, floats_per_entry: int) -> None:
        """State the shape of an entry's part of the code, before allocating the dictionary."""
        self._entry_floats = n_orders * width
        self.out_features = self._pyramid.n_cells * self.size * self._entry_floats
        _require_at_most("code", self._floats_per_bag, MAX_CODE)
        _require_at_most("dictionary", self.size * floats_per_entry, MAX_DICTIONARY)

    def _pool(self, rows: Rows) -> Tensor:
        """The sums in each segment, `(segments, M, orders, width)`."""
        entries, codes = self.code_descriptors(rows.values)
        if entries.shape[:1] != rows.values.shape[:1] or codes.shape != (*entries.shape, *self._code_shape):
            raise ValueError(
                f"code_descriptors must return (N, k) and (N, k, orders, width) with N={len(rows.values)} "
                f"and (orders, width)={self._code_shape}; got {tuple(entries.shape)} and {tuple(codes.shape)}"
            )
        return pool_codes(rows, entries, codes, self.size, self.pooling)

    def _pool_cells(self, rows: Rows) -> Tensor:
        """The sums in each cell, `(B, cells, M, orders, width)`."""
        return self._pyramid.cells(self._pool(rows), self.pooling)

    def _floats_per_row(self) -> int:
        """The working memory that `_pool` needs for a row, roughly."""
        entries_per_row = getattr(self, "k", self.size)
        return 4 * self.in_features + 2 * entries_per_row * self._entry_floats + 64

    @property
    def _floats_per_bag(self) -> int:
        return max(self._pyramid.n_regions, self._pyramid.n_cells) * self.size * self._entry_floats

    @property
    def _options(self) -> dict[str, Any]:
        """The keywords that every op takes."""
        return {"backend": self.backend, "precision": self.precision.replace("auto", "float32")}

    def _nearest(self, values: Tensor, centers: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Minus the squared distances to the k nearest centres, and their indices, both `(N, k)`."""
        found = search_centers(values, centers.to(values.dtype), k, **self._options)
        return found.scores, found.indices

    @contextmanager
    def _computing(self, descriptors: Tensor) -> Iterator[Tensor]:
        """For methods that take a plain matrix: check it, cast it, and hold off autocast."""
        self.check_fitted()
        if not isinstance(descriptors, Tensor) or descriptors.ndim != 2:
            raise ValueError("descriptors must be an (N, D) tensor, such as bags.values")
        self._check_descriptors(descriptors)
        with _without_autocast(self.device):
            yield descriptors.to(self.dtype).contiguous()

    # Encoding.

    @property
    def spatial_pyramid(self) -> Pyramid:
        """The cells of `pyramid`, and the regions that they are made of."""
        return self._pyramid

    def forward(
        self, x: Input, mask: Tensor | None = None, xy: PerRow = None, weights: PerRow = None
    ) -> Tensor:
        """Encode each bag. This is `normalize(pool(x))`.

        Args:
            x: The bags, in any of the forms that the class describes.
            mask: For tokens `(B, N)`, for a feature map `(B, H, W)`; True or 1 keeps.
            xy: Positions in [0, 1], `(B, N, 2)` or `(N, 2)` for tokens. A feature map has its own. Along one
                axis, as for text or sound, they are `(B, N)` or `(N,)`, and a level of n cells is `(1, n)`.
            weights: A factor on each descriptor's code, shaped like `mask`, or a list for a list.

        Returns:
            The codes, `(B, out_features)`.
        """
        codes = self._encode(x, mask, xy, weights, self.normalize)
        # In a model that was cast as a whole, the next layer takes nothing else.
        own = self.fitted.dtype
        return codes.to(own) if own != codes.dtype and inputs.dtype_of(x) == own else codes

    def pool(self, x: Input, mask: Tensor | None = None, xy: PerRow = None, weights: PerRow = None) -> Tensor:
        """Sum the descriptors' codes in each cell. The sums of a bag's parts add up to the bag's.

        Args:
            x: The bags, as for `forward`.
            mask: Which tokens to keep, as for `forward`.
            xy: Their positions, as for `forward`.
            weights: Their weights, as for `forward`.

        Returns:
            The sums, `(B, cells, M, orders, width)`.
        """
        return self._encode(x, mask, xy, weights, lambda pooled: pooled)

    def normalize(self, pooled: Tensor) -> Tensor:
        """Turn sums into codes: a signed power, then normalisation by block, by cell and as a whole.

        Args:
            pooled: What `pool` returns, `(B, cells, M, orders, width)`.

        Returns:
            The codes, `(B, out_features)`.
        """
        return normalize_code(pooled, self.power, self.block_norm, self.backend)

    def _encode(
        self, x: Input, mask: Tensor | None, xy: PerRow, weights: PerRow, finish: Callable[[Tensor], Tensor]
    ) -> Tensor:
        self.check_fitted()
        batch = inputs.as_batch(x, mask, xy, weights, placed=self._pyramid.n_regions > 1)

        def encode_run(its_pieces: Sequence[Piece]) -> Tensor:
            merge = torch.add if self.pooling == "sum" else torch.maximum
            return finish(reduce(merge, map(self._pool_piece, its_pieces)))

        with _without_autocast(self.device):
            if isinstance(batch, Tokens) and torch.compiler.is_compiling():
                return finish(self._pool_piece(batch))
            if not pieces.bag_lengths(batch):
                return encode_run([self._empty_bag()])[:0]
            return pieces.encode_runs(batch, self._piece_limit(batch), encode_run)

    def _piece_limit(self, batch: Batch) -> Extent:
        lengths = pieces.bag_lengths(batch)
        extent = Extent(sum(lengths), len(lengths))
        return piece_limit(self.device, extent, self._floats_per_row(), self._floats_per_bag)

    def _pool_piece(self, piece: Piece) -> Tensor:
        self._check_descriptors(piece.values)
        return self._pool_cells(inputs.as_rows(piece, self.dtype, self._pyramid))

    def _empty_bag(self) -> Bags:
        values = torch.zeros(0, self.in_features, device=self.device)
        return Bags(values, (0, 0), values.new_zeros(0, 2))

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

    # Fitting.

    @property
    def default_max_samples(self) -> int:
        """`samples_per_entry` for each entry, up to five million SIFT descriptors or as many bytes."""
        wanted = self.size * self.samples_per_entry
        return max(self.size, min(wanted, _MOST_SAMPLES, _MOST_SAMPLE_FLOATS // self.in_features))

    def fit(
        self,
        x: Input,
        mask: Tensor | None = None,
        *,
        seed: int = 0,
        max_samples: int | None = None,
        kmeans: str = "auto",
    ) -> Self:
        """Fit the dictionary in place. If that fails, the earlier one stays.

        Args:
            x: Any input of `forward`, or an `(N, D)` matrix; as tensors or NumPy arrays.
            mask: Which tokens to keep, as for `forward`.
            seed: The seed of the sample and of k-means.
            max_samples: The size of the even sample that is fitted; by default `default_max_samples`.
            kmeans: The k-means backend: `"auto"`, `"faiss"` or `"torch"`.

        Returns:
            This encoder.
        """
        return self._fit_stream(self._points(x, mask), seed, max_samples, kmeans)

    def fit_batches(
        self, batches: Iterable[Input], *, seed: int = 0, max_samples: int | None = None, kmeans: str = "auto"
    ) -> Self:
        """Fit the dictionary on a stream of any length, such as a `DataLoader`, in bounded memory.

        Args:
            batches: Each is an input of `fit`, a tuple that starts with one, or a dict that holds one. The
                mask is a dict's `"attention_mask"` or `"mask"`; in a tuple, bools for the tokens, or a run of
                ones among zeros; or else lengths past which all is padding. Other fields are passed over.
            seed: The seed of the sample and of k-means.
            max_samples: The size of the even sample that is fitted; by default `default_max_samples`.
            kmeans: The k-means backend: `"auto"`, `"faiss"` or `"torch"`.

        Returns:
            This encoder.
        """
        parts = (fitting.input_and_mask(batch, self.in_features) for batch in batches)
        stream = (points for x, mask in parts for points in self._points(x, mask))
        return self._fit_stream(stream, seed, max_samples, kmeans)

    def _points(self, x: Input, mask: Tensor | None) -> Iterator[Tensor]:
        batch = fitting.as_fitting_batch(x, mask)
        for piece in pieces.each_piece(batch, self._piece_limit(batch)):
            points = fitting.usable_points(piece, self.dtype).to(self.device)
            self._check_descriptors(points)
            yield points

    @torch.no_grad()
    def _fit_stream(self, stream: Iterable[Tensor], seed: int, max_samples: int | None, kmeans: str) -> Self:
        checks.one_of("kmeans", kmeans, KMEANS_BACKENDS)
        if max_samples is None:
            max_samples = self.default_max_samples
        points = fitting.even_sample(
            stream, checks.integer("max_samples", max_samples, self.size), self.size, seed
        )
        earlier_state = {key: tensor.clone() for key, tensor in self._tensors().items()}
        try:
            for tensor in self.dictionary.state_dict().values():
                tensor.nan_to_num_()
            with _without_autocast(self.device), using(self.backend), searching_in(self.precision):
                self.fit_dictionary(points, seed, kmeans)
        except BaseException:
            self.load_state_dict(earlier_state)
            raise
        return self._mark_fitted()


def _require_at_most(what: str, count: int, most: int) -> None:
    if count > most:
        raise ValueError(
            f"the {what} would hold {count:,} numbers and the limit is {most:,}; "
            "use a smaller dictionary or pyramid"
        )


def _without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()
