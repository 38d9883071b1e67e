"""Search a collection of images by example."""

import copy
import functools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, Self, TypeVar, cast

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device, require_memory
from lasc_torch.data.images.image import ImageLike, is_path
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.lasc import LASC
from lasc_torch.features.backbone import Backbone, PreferredSizes
from lasc_torch.features.base import Features
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, fits_afresh, seed_from
from lasc_torch.learning.shards import regrouped, shard_rows
from lasc_torch.pipeline.codes import encode
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.precision import set_precision
from lasc_torch.pipeline.sampling import fit_dictionaries
from lasc_torch.storage.forms import Loading, Stored
from lasc_torch.tasks.base import Images, ImageTask, TaskForm, check_kind, check_same_dimension, image_list
from lasc_torch.tasks.search import evaluation, folder
from lasc_torch.tasks.search.approximate import require_faiss
from lasc_torch.tasks.search.catalog import Change
from lasc_torch.tasks.search.gallery import Gallery
from lasc_torch.tasks.search.identity import Identity, identify
from lasc_torch.tasks.search.snapshot import Snapshot

DEFAULT_BACKBONE = "facebook/dinov2-small"
_NOT_IN_THE_CODES = ("backend", "precision")
_HOST = torch.device("cpu")
Method = TypeVar("Method", bound=Callable[..., Any])


def search_features(model: str = DEFAULT_BACKBONE, **settings: Any) -> Backbone:
    """A backbone as an index uses it by default, with `settings` over that."""
    defaults: dict[str, Any] = {"sizes": PreferredSizes((224,)), "unit_length": True, "precision": "auto"}
    return Backbone(model, **defaults | settings)


def search_encoder(in_features: int, n_subspaces: int = 24, subspace_dim: int = 64) -> LASC:
    """The encoder that an index uses by default. Its code holds `n_subspaces * subspace_dim` numbers."""
    subspace_dim = min(subspace_dim, in_features)
    return LASC(in_features, n_subspaces, subspace_dim, k=min(3, n_subspaces), orders=(1,), whiten=False)


def _on_one_fit(method: Method) -> Method:
    """Run on a shallow copy, in which no other thread's `fit` or `set_params` can exchange the parts."""

    @functools.wraps(method)
    def on_a_copy(self: Any, *args: Any, **kwargs: Any) -> Any:
        twin = copy.copy(self)
        result = method(twin, *args, **kwargs)
        return self if result is twin else result

    return cast(Method, on_a_copy)


class _IndexForm(TaskForm):
    """A folder, in which the codes lie beside the model's file."""

    def write(self, model: Any, path: Path, write_file: Callable[[Any, Path], None]) -> None:
        index = copy.copy(model)
        gallery = index._gallery
        index._require_settings_of_fit()
        folder.save_index(path, index.store_name_, gallery, functools.partial(write_file, index))

    def build(self, kind: type[Any], stored: Stored, loading: Loading) -> Any:
        index = super().build(kind, stored, loading)
        if loading.folder is not None:
            index._start_gallery().open(folder.store_in(loading.folder, index.store_name_))
        return index


class ImageIndex(ImageTask):
    """A collection of images, each held as one short code, in which to find those most like a query.

    An image is in it once, however often and by whatever path it is added. Changes stay in memory until
    `lt.save` writes them. A saved index is a folder: its codes are float16 and mapped from disk, and
    saving new images to that folder again only appends. A kill leaves the earlier index whole, and writers
    that save at once all keep their changes. Threads may share an index.

    Args:
        features: By default the tokens of DINOv2-small at 224 pixels, which needs the extra
            `transformers` and downloads 88 MB once. `DenseSIFT()` needs neither.
        encoder: By default LASC with 24 subspaces of 64 dimensions, a code of 1,536 numbers. One that
            is already fitted keeps its dictionary.
        max_size: Larger images are scaled down to this longer side. None keeps them as they are.
        value_range: The levels of black and white, such as `(0, 4095)` for 12-bit data.
        bands: The one or three bands to take from an image of many, counted from 0.
        max_samples: The most descriptors that the dictionary is fitted on.
        precision: `"auto"` runs the default network in bfloat16, where the device has the instructions. It
            leaves a stage that was given as it is, unless that says `"auto"` too. `"float32"`, `"tf32"`,
            `"bfloat16"` and `"int8"` hold for every stage; with the last two a network takes bfloat16.
        device: CUDA by default, when present.
        random_state: Seeds every random choice.
        progress: Show progress bars on standard error.

    Attributes:
        names_: The absolute path of each row's image, in the order of adding. An image that was given
            as pixels has a name made from them.
        features_: The copy of `features` that is used.
        encoder_: The fitted copy of `encoder`.

    Example:
        >>> import lasc_torch as lt
        >>> images = list(torch.rand(8, 1, 40, 40))
        >>> index = ImageIndex(lt.DenseSIFT((4,))).fit(images[:6]).add(images[6:])
        >>> scores, rows = index.search([images[7], images[2]], k=3)
        >>> rows[:, 0]
        tensor([7, 2])
    """

    _form = _IndexForm()

    def __init__(
        self,
        features: Features | None = None,
        encoder: Encoder | None = None,
        *,
        max_size: int | None = 640,
        value_range: tuple[float, float] | None = None,
        bands: Sequence[int] | None = None,
        max_samples: int | None = 200_000,
        precision: str = "auto",
        device: Device = None,
        random_state: Seed = 0,
        progress: bool = False,
    ) -> None:
        self.features = features
        self.encoder = encoder
        self.max_size = max_size
        self.value_range = value_range
        self.bands = bands
        self.max_samples = max_samples
        self.precision = precision
        self.device = device
        self.random_state = random_state
        self.progress = progress

    def fit(self, images: Images, y: None = None) -> Self:
        """Fit the dictionary on these images, and start a new collection with them.

        Args:
            images: Paths, PIL images, arrays or tensors. They should be like those to be added later.
            y: Ignored.

        Returns:
            This index.
        """
        # Other threads go on with the earlier fit until this one is whole.
        self.__dict__.update(vars(copy.copy(self)._fit(images)))
        return self

    @fits_afresh
    def _fit(self, images: Images) -> Self:
        identities, images = self._distinct(images)
        check_kind("features", self.features, Features)
        check_kind("encoder", self.encoder, Encoder)
        self.features_ = copy.deepcopy(self._part("features"))
        self.encoder_ = copy.deepcopy(self.encoder) or search_encoder(self.features_.out_features)
        check_same_dimension(self.features_, self.encoder_)
        set_precision(self.precision, self.features_, self.encoder_, self._device)
        self._require_memory(len(images))
        pictures = self._pictures(images)
        pictures.survey(device=self._device)
        source = self._training_source(pictures)
        if not self.encoder_.is_fitted:
            seed = seed_from(self.random_state)
            fit_dictionaries(
                self.encoder_, source, seed=seed, max_samples=self.max_samples, progress=self.progress
            )
        self.store_name_ = folder.new_store_name()
        self._add(self._start_gallery(), identities, source)
        return self

    @_on_one_fit
    def add(self, images: Images) -> Self:
        """Add images, with the dictionary as it is. If that fails, none is added.

        A file that is already there is not even read, unless its size or time has changed. Then it is
        encoded again, and moves to the last row.

        Args:
            images: Paths, PIL images, arrays or tensors.

        Returns:
            This index.

        Raises:
            ValueError: If `max_size`, `value_range`, `bands` or a fitted part has been changed since `fit`.
        """
        gallery = self._gallery
        self._require_settings_of_fit()
        identities, images = self._distinct(images)
        new = [place for place, each in enumerate(identities) if not gallery.keep(each.key, each.stamp)]
        if new:
            self._require_memory(len(new))
            source = self._source([images[place] for place in new])
            self._add(gallery, [identities[place] for place in new], source)
        return self

    @_on_one_fit
    def remove(self, images: Images) -> Self:
        """Remove images. The rows after them move up.

        Args:
            images: Entries of `names_`, paths or the images themselves. A folder stands for all images
                below it. The files need not exist any more, but each must be in the index. An empty path
                and the root folder are refused.

        Returns:
            This index.
        """
        gallery = self._gallery
        keys = [key for image in image_list(images) for key in self._keys_meant_by(image, gallery)]
        gallery.change(Change(removed=keys))
        return self

    @_on_one_fit
    def search(
        self, queries: Images, k: int = 5, *, approximate: bool = False, probes: int = 32
    ) -> tuple[Array, Array]:
        """Find the images most like each query. A query that is in the index finds itself first.

        Args:
            queries: Paths, PIL images, arrays or tensors.
            k: How many to find for each; at most `len(names_)`.
            approximate: Search only the clusters of codes nearest to each query, with faiss. The first
                such search makes the clusters, and a saved index keeps them.
            probes: How many clusters that is. There are about as many as the root of the index's size.

        Returns:
            The cosines and the rows of `names_`, best first. Both are `(queries, k)`: tensors for
            tensors, else NumPy arrays.
        """
        gallery = self._to_search()
        if checks.integer("k", k) > len(gallery):
            raise ValueError(
                f"k={k} is more than the {len(gallery)} images in the index; lower it or add more"
            )
        checks.integer("probes", probes)
        if approximate:
            require_faiss()
        queries = image_list(queries)
        found = [gallery.search(codes, k, probes if approximate else None) for codes in self._codes(queries)]
        scores, rows = (as_kind_of(torch.cat(parts), queries[0]) for parts in zip(*found, strict=True))
        return scores, rows

    def evaluate(self, queries: Images, true_rows: Sequence[Collection[int]]) -> dict[str, float]:
        """Measure how well an exact search finds the true matches.

        Args:
            queries: Paths, PIL images, arrays or tensors. One that is in the index is left out of its
                own ranking, unless it is given as its own match.
            true_rows: For each query the rows of `names_` that match it. A query with none is left out,
                with a warning.

        Returns:
            `"recall_at_1"`, `"recall_at_5"` and `"recall_at_10"`, each the share of the queries with a
            true match among their first so many, and `"mean_average_precision"`.
        """
        return evaluation.summarize(list(self.rankings(queries, true_rows).values()))

    @_on_one_fit
    def rankings(
        self, queries: Images, true_rows: Sequence[Collection[int]]
    ) -> dict[int, evaluation.Ranking]:
        """What `evaluate` sums up, for each query.

        Args:
            queries: As for `evaluate`.
            true_rows: As for `evaluate`.

        Returns:
            By the place of each query that has a true match: the `scores` and `rows` of its ten best
            matches, the `ranks` of its true ones, and its `average_precision`.
        """
        gallery = self._to_search()
        queries = image_list(queries)
        places = evaluation.answerable(true_rows, len(queries), len(gallery))
        queries = [queries[place] for place in places]
        own_rows = [gallery.rows.get(identify(query, self._image_settings).key) for query in queries]
        codes = torch.cat(list(self._codes(queries)))
        rankings = evaluation.rank(gallery, codes, [true_rows[place] for place in places], own_rows)
        return dict(zip(places, rankings, strict=True))

    @_on_one_fit
    def transform(self, images: Images) -> Array:
        """Encode images without adding them.

        Args:
            images: Paths, PIL images, arrays or tensors.

        Returns:
            Their float32 codes, `(images, encoder_.out_features)`: a tensor for tensors, else a NumPy array.
        """
        images = image_list(images)
        return as_kind_of(torch.cat(list(self._codes(images))), images[0])

    @property
    def names_(self) -> list[str]:
        """The name of each row's image."""
        return self._gallery.names

    @property
    def _gallery(self) -> Gallery:
        check_is_fitted(self, "encoder_")
        if not hasattr(self, "_opened_gallery"):
            raise ValueError("this is only the model file of an index; load the folder that it lies in")
        return self._opened_gallery

    def _start_gallery(self) -> Gallery:
        self._settings_of_fit = self._settings_of_codes()
        self._opened_gallery = Gallery(self.encoder_.out_features)
        return self._opened_gallery

    def _settings_of_codes(self) -> dict[str, Any]:
        settings = vars(self._image_settings) | {"ranges_": dict(self.ranges_)}
        for part in ("features_", "encoder_"):
            its_own = getattr(self, part).settings()
            settings |= {
                f"{part}.{name}": value for name, value in its_own.items() if name not in _NOT_IN_THE_CODES
            }
        return settings

    def _require_settings_of_fit(self, but: Collection[str] = ()) -> None:
        for name, value in self._settings_of_codes().items():
            fitted = self._settings_of_fit.get(name)
            if name not in but and value is not fitted and repr(value) != repr(fitted):
                raise ValueError(
                    f"this index's codes were made with {name}={fitted!r}, and would not compare with those "
                    f"of {name}={value!r}; set it back, or fit the index again"
                )

    def _to_search(self) -> Snapshot:
        rows = self._gallery.snapshot()
        # Queries may come from another camera, and nothing of them is kept.
        self._require_settings_of_fit(but=vars(self._image_settings))
        return rows

    def _default_part(self, name: str) -> Any:
        match name:
            case "features":
                return search_features()
            case "encoder":
                return search_encoder(self._part("features").out_features)
        return super()._default_part(name)

    def _distinct(self, images: Images) -> tuple[list[Identity], list[ImageLike]]:
        """The images without repeats, and what each is known by."""
        settings = self._image_settings
        first_by_key: dict[str, tuple[Identity, ImageLike]] = {}
        for image in image_list(images):
            identity = identify(image, settings)
            first_by_key.setdefault(identity.key, (identity, image))
        pairs = first_by_key.values()
        return [identity for identity, _ in pairs], [image for _, image in pairs]

    def _keys_meant_by(self, image: ImageLike, gallery: Gallery) -> list[str]:
        key, name, _ = identify(image, self._image_settings)
        # This is what a variable that was never set makes of "$FOLDER" and "$FOLDER/".
        if is_path(image) and (
            image == PurePath("") or not os.fspath(image) or os.path.dirname(name) == name
        ):
            raise ValueError(
                f"{os.fspath(image)!r} is an empty path or the root, so nothing was removed; "
                "name the images, or their folder in full"
            )
        # The name of an image that was given as pixels is its key, and no path.
        for candidate in (key, str(image) if is_path(image) else key):
            if candidate in gallery:
                return [candidate]
        keys = gallery.snapshot().keys_within(key, name)
        if not keys:
            raise ValueError(f"{name} is not in the index, so nothing was removed; check the path")
        return keys

    def _require_memory(self, n_images: int) -> None:
        n_bytes = 2 * n_images * self.encoder_.out_features
        require_memory(
            "holding the new codes", n_bytes, _HOST, "add the images in parts, and save after each"
        )

    def _add(self, gallery: Gallery, identities: list[Identity], source: ImageSource) -> None:
        batches = (codes.to(_HOST, torch.float16) for codes in encode(self.encoder_, source, self.progress))
        keys, names, stamps = map(list, zip(*identities, strict=True))
        gallery.change(Change(keys, names, stamps), next(regrouped(batches, len(source))))

    def _codes(self, images: list[ImageLike]) -> Iterator[Tensor]:
        """The codes in blocks so large that one pass over the collection serves many queries."""
        source = self._source(images)
        n_rows = min(len(source), shard_rows(self.encoder_.out_features))
        return regrouped(encode(self.encoder_, source, self.progress), n_rows)
