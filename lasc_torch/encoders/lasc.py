"""Locality-constrained Affine Subspace Coding."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch.dictionary.subspace_mixture import SubspaceMixture
from lasc_torch.dictionary.subspaces import AffineSubspaces
from lasc_torch.encoders import mixture_code
from lasc_torch.encoders.base import ONE_CELL, Encoder, Levels
from lasc_torch.encoders.proximity import PROXIMITIES, WEIGHTINGS, Proximity, Winners
from lasc_torch.encoders.state import EncoderState
from lasc_torch.ops.energies import energies
from lasc_torch.ops.normalize import normalize_code
from lasc_torch.ops.pool_moments import pool_moments
from lasc_torch.ops.pool_products import pool_products
from lasc_torch.ops.project import project
from lasc_torch.ops.rows import Rows
from lasc_torch.ops.search_subspaces import search_subspaces

_SAMPLES_FOR_A_GAUSSIAN = 8_000
_PRODUCTS_TO_FIT_BETA = 2**33
_FEWEST_ROWS_TO_FIT_BETA = 4096


class LASC(Encoder):
    """Code each descriptor by its coordinates in its k nearest affine subspaces.

    With `z = U^T (y - mu)` and the subspace's variances `v`, the first order is `w z / sqrt(v)`
    and the second `w (z^2 / v - 1) / sqrt(2)`. `Encoder` describes the arguments not listed here.

    Args:
        n_subspaces: The number of subspaces, M.
        subspace_dim: Their dimension, p. The default is 32, or D if that is less.
        k: How many subspaces code a descriptor.
        proximity: What ranks subspaces: the distance to the `"center"`, the `"likelihood"` of z, or
            the `"residual"`. The last two cost p times the arithmetic. `"mixture"` is the most accurate
            with a pyramid: a likelihood that counts the residual, with a dictionary and a second order of
            its own.
        weighting: `"posterior"`, a softmax over the winners, or the paper's `"ridge"`.
        whiten: Divide the first order by each direction's deviation, not by their common one.
        orders: `(1,)`, `(2,)` or `(1, 2)`.
        sigma: The width of the `"center"` score. `"auto"` is a quarter of the RMS distance to the
            nearest centre.
        beta: The factor in the `"residual"` score. `"auto"` is `1 / mean(e^2)`, e being the least residual.
        lam: The ridge weight's lambda.
        shortlist: Score only this many subspaces, those with the nearest centres. By default that is all,
            or 7 for the `"mixture"`. `"auto"` gives the `"likelihood"` a cleverer list, which holds about
            99% of its winners on SIFT.
        shrinkage: Each covariance is fitted as if this many more points came from the pooled one.
        refine: Rounds of k-subspaces after k-means or, for the `"mixture"`, of EM.
        count_share: Give this share of the code to the roots of each subspace's summed weights. These
            counts tell classes apart that have subspaces to themselves, which the two orders cannot.

    Shape:
        - Output: `(B, cells * M * len(orders) * p)`. With a `count_share`, `cells * M` counts follow,
          and in the sums each order has the count after its p numbers.

    Example:
        >>> tokens = torch.randn(8, 100, 24)
        >>> LASC(24, n_subspaces=4, subspace_dim=6).fit(tokens)(tokens).shape
        torch.Size([8, 48])
    """

    after_fitting = (
        *("k", "proximity", "weighting", "sigma", "beta", "lam", "shortlist"),
        *("whiten", "orders", "count_share"),
    )

    dictionary: AffineSubspaces
    log_sigma: Tensor
    log_beta: Tensor
    samples_per_entry = 20_000

    def __init__(
        self,
        in_features: int,
        n_subspaces: int = 32,
        subspace_dim: int | None = None,
        k: int = 3,
        *,
        proximity: str = "center",
        weighting: str = "posterior",
        whiten: bool = True,
        orders: tuple[int, ...] = (1, 2),
        sigma: float | str = "auto",
        beta: float | str = "auto",
        lam: float = 1.0,
        shortlist: int | str | None = None,
        shrinkage: float = 8.0,
        refine: int = 0,
        count_share: float = 0.0,
        pyramid: Levels = ONE_CELL,
        power: float = 1.0,
        block_norm: float = 1.0,
        trainable: bool = False,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        super().__init__(
            in_features,
            n_subspaces,
            pyramid=pyramid,
            power=power,
            block_norm=block_norm,
            trainable=trainable,
            backend=backend,
            precision=precision,
        )
        if subspace_dim is None:
            subspace_dim = min(32, self.in_features)
        self.n_subspaces = self.size
        self.subspace_dim = checks.integer("subspace_dim", subspace_dim)
        self.k = checks.integer("k", k)
        self.proximity = checks.one_of("proximity", proximity, PROXIMITIES)
        self.weighting = checks.one_of("weighting", weighting, WEIGHTINGS)
        self.whiten = bool(checks.one_of("whiten", whiten, (False, True)))
        self.orders = checks.one_of("orders", tuple(orders), ((1,), (2,), (1, 2)))
        self.lam = checks.positive("lam", lam)
        self.shrinkage = checks.between("shrinkage", shrinkage, 0, 1e9)
        self.refine = checks.integer("refine", refine, 0, 1000)
        self.count_share = checks.between("count_share", count_share)
        self._check_sizes()
        self.shortlist = shortlist or None
        if self.shortlist not in (None, "auto"):
            self.shortlist = checks.integer("shortlist", shortlist, self.k, self.size)
        self._as_given = {"sigma": _checked_width("sigma", sigma), "beta": _checked_width("beta", beta)}
        self._set_shape(len(self.orders), self.subspace_dim, self.in_features * self.subspace_dim)
        if self.count_share:
            self.out_features += self._pyramid.n_cells * self.size
        kind = SubspaceMixture if self.proximity == "mixture" else AffineSubspaces
        self.dictionary = kind(self.in_features, self.size, self.subspace_dim, trainable)
        # Logarithms, as beta goes with the inverse fourth power of the descriptors' scale.
        for name, width in self._as_given.items():
            logarithm = 0.0 if isinstance(width, str) else math.log(width)
            self.register_buffer(f"log_{name}", torch.tensor(logarithm))

    def _check_sizes(self) -> None:
        dim = self.in_features
        if self.k > self.size:
            raise ValueError(f"k={self.k} is more than n_subspaces={self.size}; lower k")
        if self.subspace_dim > dim:
            raise ValueError(
                f"subspace_dim={self.subspace_dim} is more than in_features={dim}; lower subspace_dim"
            )
        if self.proximity == "mixture":
            checks.integer("subspace_dim, for the mixture,", self.subspace_dim, 2)
        elif self.subspace_dim == dim and self._depends_on_residuals:
            raise ValueError(f"residuals are all zero unless subspace_dim < in_features={dim}; lower it")

    # The settings and the dictionary.

    @property
    def sigma(self) -> Tensor:
        """The width of the `"center"` score that is in use, whether given or fitted."""
        return self.log_sigma.double().exp()

    @property
    def beta(self) -> Tensor:
        """The factor in the `"residual"` score that is in use, whether given or fitted."""
        return self.log_beta.double().exp()

    def fitting_settings(self, others: Iterable[EncoderState] = ()) -> dict[str, Any]:
        # The default k could be more than the size.
        settings = super().fitting_settings() | {"k": 1}
        if self.proximity == "mixture":
            return settings | {"proximity": "mixture"}
        if self._depends_on_residuals:
            return settings
        # A subspace of fewer dimensions is the start of one with more.
        for other in others:
            if type(other) is type(self) and not other._depends_on_residuals:
                wider = settings | {"subspace_dim": max(settings["subspace_dim"], other.subspace_dim)}
                if other.fitting_settings() == wider:
                    settings = wider
        return settings

    @property
    def _depends_on_residuals(self) -> bool:
        return self.proximity == "residual" or self.refine > 0

    def _given_state(self) -> set[str]:
        return {f"log_{name}" for name, width in self._as_given.items() if width != "auto"}

    def frames(self) -> tuple[Tensor, Tensor]:
        """The subspaces, in the dtype of the arithmetic.

        Returns:
            The centres `(M, D)` and the bases `(M, D, p)`.
        """
        dtype = self.dtype
        return self.dictionary.centers.to(dtype), self.dictionary.bases.to(dtype)

    def center_scale(self) -> Tensor:
        """The factor on minus the squared distance in the `"center"` score.

        Returns:
            `1 / (2 sigma^2)`, a scalar.
        """
        return self._proximity.center_scale(self.dtype)

    @property
    def _proximity(self) -> Proximity:
        settings = self.proximity, self.weighting, self.k, self.shortlist, self.lam
        return Proximity(*settings, self.log_sigma, self.log_beta, self.dictionary, self._options)

    def pooling_bases(self) -> tuple[Tensor, Tensor | None]:
        """What the descriptors are projected on, to be pooled.

        Returns:
            The bases of the moments, `(M, D, p)`, and those of any products, `(M, D, d)`.
        """
        dictionary = self.dictionary
        if not isinstance(dictionary, SubspaceMixture):
            return self.frames()[1], None
        whitening = dictionary.whitening(self.dtype)
        paired = whitening[:, :, : self._n_paired] if self._n_paired else None
        return whitening @ dictionary.turns.to(self.dtype), paired

    @property
    def _n_paired(self) -> int:
        if self.proximity != "mixture" or 2 not in self.orders:
            return 0
        return mixture_code.n_paired(self._pyramid.n_cells, self.subspace_dim)

    def _variances(self) -> Tensor:
        return self.dictionary.log_variances.to(self.dtype).exp()

    @property
    def default_max_samples(self) -> int:
        most = super().default_max_samples
        return min(most, _SAMPLES_FOR_A_GAUSSIAN * self.size) if self.proximity == "mixture" else most

    def fit_dictionary(self, points: Tensor, seed: int, kmeans: str) -> None:
        self._fit_widths(points, self._fit_subspaces(points, seed, kmeans), seed)

    def _fit_widths(self, points: Tensor, variance: Tensor, seed: int) -> None:
        for name, width in self._as_given.items():
            # A layer that was built on the meta device has lost what its constructor wrote.
            if not isinstance(width, str):
                self.get_buffer(f"log_{name}").fill_(math.log(width))
        if self._as_given["sigma"] == "auto":
            rms_distance = (variance * self.in_features).sqrt()
            self.log_sigma.copy_((rms_distance / 4).log())
        if self._as_given["beta"] == "auto":
            mean_square = self._mean_square_residual(points, seed).clamp(min=(1e-3 * variance) ** 2)
            self.log_beta.copy_(-mean_square.log())

    def _fit_subspaces(self, points: Tensor, seed: int, kmeans: str) -> Tensor:
        """Fill the dictionary, and return the mean variance within its clusters, for one dimension."""
        return self.dictionary.fit(points, seed, kmeans, self.shrinkage, self.refine)

    def _mean_square_residual(self, points: Tensor, seed: int) -> Tensor:
        """`mean(e^2)` of each row's least residual e, over a part of the points."""
        centers, bases = self.frames()
        n_rows = max(_FEWEST_ROWS_TO_FIT_BETA, _PRODUCTS_TO_FIT_BETA // bases.numel())
        sample = random_rows(points, n_rows, seeded(seed))
        nearest, _ = search_subspaces(sample, centers, bases, None, 1)
        return self._residuals(sample, nearest).double().square().mean()

    # The steps of the method, one at a time.

    def search(self, descriptors: Tensor) -> Winners:
        """Find each descriptor's k subspaces.

        Args:
            descriptors: `(N, D)`.

        Returns:
            Their `indices`, `scores` and `weights`, each `(N, k)`, best first.

        Example:
            >>> points = torch.randn(200, 6)
            >>> LASC(6, 4, 2).fit(points).search(points).indices.shape
            torch.Size([200, 3])
        """
        with self._computing(descriptors) as values:
            return self._proximity.winners(values)

    def project(self, descriptors: Tensor, indices: Tensor | None = None) -> Tensor:
        """Compute the coordinates `z = U^T (y - mu)`.

        Args:
            descriptors: `(N, D)`.
            indices: Each one's subspaces, `(N, k)`; by default the winners of `search`.

        Returns:
            The coordinates, `(N, k, p)`.
        """
        with self._computing(descriptors) as values:
            return self._project(values, self._chosen(values, indices))

    def residuals(self, descriptors: Tensor, indices: Tensor | None = None) -> Tensor:
        """Compute the squared distance from each subspace, the `e` of eq. 9.

        Args:
            descriptors: `(N, D)`.
            indices: Each one's subspaces, `(N, k)`; by default the winners of `search`.

        Returns:
            The squared distances, `(N, k)`.
        """
        with self._computing(descriptors) as values:
            return self._residuals(values, self._chosen(values, indices))

    def sparse_codes(self, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        """Code each descriptor alone: eq. 17 without its zeros. The mixture's products are left out.

        Args:
            descriptors: `(N, D)`.

        Returns:
            The winners `(N, k)` and their codes `(N, k, orders, p)`.
        """
        with self._computing(descriptors) as values:
            indices, _, weights = self._proximity.winners(values)
            z = project(values, indices, self.frames()[0], self.pooling_bases()[0], **self._options)
            weights = weights[:, :, None]
            return indices, self._standardize(weights * z, weights * z * z, weights, indices)

    def sums_from_moments(
        self, first: Tensor, second: Tensor, mass: Tensor, products: Tensor | None = None
    ) -> Tensor:
        """Finish the pooling, for code that has summed the raw moments itself, with z on `pooling_bases`.

        Args:
            first: The sums of `w z`, `(B * regions, M, p)`.
            second: The sums of `w z^2`, `(B * regions, M, p)`.
            mass: The sums of `w`, `(B * regions, M, 1)`.
            products: If the code has them, the sums of `w z z^T`, `(B, M, d, d)`.

        Returns:
            What `pool` returns, `(B, cells, M, orders, p)`.
        """
        by_region = self._standardize(first, second, mass, slice(None))
        sums = self._pyramid.cells(by_region, self.pooling)
        if products is not None:
            squares = by_region[:, :, -1, : self.subspace_dim].unflatten(0, (-1, self._pyramid.n_regions))
            sums[:, :, :, -1, : self.subspace_dim] = mixture_code.second_order(
                squares.sum(1), products, self._pyramid.n_cells
            )
        return sums

    def normalize(self, pooled: Tensor) -> Tensor:
        normalize = mixture_code.normalize_with_products if self._n_paired else normalize_code
        if not self.count_share:
            return normalize(pooled, self.power, self.block_norm, self.backend)
        moments = normalize(pooled[..., :-1], self.power, self.block_norm, self.backend)
        counts = normalize_code(pooled[..., :1, -1:], power=0.5, block_norm=0.0, backend=self.backend)
        return torch.cat([math.sqrt(1 - self.count_share) * moments, math.sqrt(self.count_share) * counts], 1)

    def _pool_cells(self, rows: Rows) -> Tensor:
        indices, _, weights = self._proximity.winners(rows.values)
        pairs = rows, indices, weights, self.frames()[0]
        bases, paired = self.pooling_bases()
        products = None if paired is None else pool_products(*pairs, paired, **self._options)
        return self.sums_from_moments(*pool_moments(*pairs, bases, **self._options), products)

    def _floats_per_row(self) -> int:
        n_kept = self._proximity.n_shortlisted or self.k
        coordinates = 0 if self.proximity == "center" else 2 * n_kept * self.subspace_dim
        return self.in_features + 20 * n_kept + coordinates

    def _standardize(self, first: Tensor, second: Tensor, mass: Tensor, subspaces: Tensor | slice) -> Tensor:
        """From `w z`, `w z^2` and `w` in these subspaces, or their sums, to `(..., orders, p)`."""
        variances = self._variances()[subspaces]
        blocks = []
        if 1 in self.orders:
            blocks.append(self._first_order(first, variances, subspaces))
        if 2 in self.orders:
            blocks.append(self._second_order(second, mass, variances))
        if self.count_share:
            blocks = [torch.cat([block, mass], -1) for block in blocks]
        return torch.stack(blocks, -2)

    def _first_order(self, first: Tensor, variances: Tensor, subspaces: Tensor | slice) -> Tensor:
        common = variances.mean(-1, keepdim=True)
        if not isinstance(self.dictionary, SubspaceMixture):
            return first * (variances if self.whiten else common).rsqrt()
        # The mixture's coordinates are whitened and turned already.
        if self.whiten:
            return first
        turns = self.dictionary.turns.to(first.dtype)[subspaces]
        return torch.einsum("...ij,...j->...i", turns, first) * (variances / common).sqrt()

    def _second_order(self, second: Tensor, mass: Tensor, variances: Tensor) -> Tensor:
        if self.proximity == "mixture":
            # The squares' mean only says how far from the centre the descriptors lie.
            return (second - second.mean(-1, keepdim=True)) * math.sqrt(0.5)
        return (second / variances - mass) * math.sqrt(0.5)

    def _project(self, values: Tensor, indices: Tensor) -> Tensor:
        return project(values, indices, *self.frames(), **self._options)

    def _residuals(self, values: Tensor, indices: Tensor) -> Tensor:
        return energies(values, indices, *self.frames(), residual=True, **self._options)

    def _chosen(self, values: Tensor, indices: Tensor | None) -> Tensor:
        """The caller's indices, checked, or else the winners."""
        if indices is None:
            return self._proximity.winners(values).indices
        if indices.ndim != 2 or len(indices) != len(values) or indices.is_floating_point():
            raise ValueError(f"indices must be integers of shape ({len(values)}, k)")
        if ((indices < 0) | (indices >= self.size)).any():
            raise ValueError(f"indices must lie from 0 to n_subspaces - 1 = {self.size - 1}")
        return indices.long()


def _checked_width(name: str, width: float | str) -> float | str:
    return width if width == "auto" else checks.positive(f"{name}, unless 'auto',", width)
