"""Search a collection of images by example."""

import copy
import functools
import os
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any, Self, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.data.images.image import ImageLike, is_path
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.lasc import LASC
from lasc_torch.features.backbone import Backbone, PreferredSizes
from lasc_torch.features.base import Features
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, fits_afresh
from lasc_torch.pipeline.codes import encode
from lasc_torch.pipeline.precision import set_precision
from lasc_torch.storage.files import FilePath
from lasc_torch.storage.forms import Loading, Stored
from lasc_torch.tasks.base import Images, ImageTask, TaskForm, check_kind, check_same_dimension, image_list
from lasc_torch.tasks.search import evaluation, folder
from lasc_torch.tasks.search.approximate import require_faiss
from lasc_torch.tasks.search.candidates import Candidates
from lasc_torch.tasks.search.catalog import Change
from lasc_torch.tasks.search.codec import MOST_BYTES, TokenCodec
from lasc_torch.tasks.search.contents import Contents
from lasc_torch.tasks.search.describing import Coder
from lasc_torch.tasks.search.duplicates import DEFAULT_MIN_SCORE, Finder
from lasc_torch.tasks.search.fitting import fitted_contents
from lasc_torch.tasks.search.gallery import Gallery
from lasc_torch.tasks.search.greys import GreyReader, Remembered
from lasc_torch.tasks.search.identity import identify, is_missing
from lasc_torch.tasks.search.planning import followed_folders, wanted_from
from lasc_torch.tasks.search.reranking import default_depth, searches
from lasc_torch.tasks.search.snapshot import Snapshot
from lasc_torch.tasks.search.store import Widths
from lasc_torch.tasks.search.upkeep import Tally, Upkeep, catch_up, require_room_for_records

DEFAULT_BACKBONE = "facebook/dinov2-small"
_NOT_IN_THE_CODES = ("backend", "precision")
_PROBES = 32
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
        return method(copy.copy(self), *args, **kwargs)

    return cast(Method, on_a_copy)


class _Turns:
    """The lock under which threads change an index one at a time. A deep copy has its own."""

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class _IndexForm(TaskForm):
    """A folder, in which the codes lie beside the model's file."""

    def write(self, model: Any, path: Path, write_file: Callable[[Any, Path], None]) -> None:
        with model._changing() as index, folder.writing(path):
            path = path.resolve()
            if folder.has_gone_another_way(path, index.store_name_, index._gallery):
                catch_up(index, path)
            folder.write_index(path, index.store_name_, index._gallery, functools.partial(write_file, index))

    def build(self, kind: type[Any], stored: Stored, loading: Loading) -> Any:
        index = super().build(kind, stored, loading)
        if loading.folder is not None:
            index._start(Contents.empty(index._coder, index.store_name_, index.n_fitted_))
            index._gallery.open(folder.store_in(loading.folder, index.store_name_))
        return index


class ImageIndex(ImageTask):
    """A collection of images, in which to find those most like a query, and those that are copies.

    Each is held as one short code, and as its tokens at a few bits each, by which the best matches are
    put in order.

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
        refit: Have `add` and `sync` fit the dictionary again whenever the index has grown threefold, while it
            holds up to 1,500 images and all are files. All codes then change.
        precision: `"auto"` runs the default network in bfloat16, where the device has the instructions. It
            leaves a stage that was given as it is, unless that says `"auto"` too. `"float32"`, `"tf32"`,
            `"bfloat16"` and `"int8"` hold for every stage; with the last two a network takes bfloat16.
        device: CUDA by default, when present.
        random_state: Seeds every random choice.
        progress: Show progress bars on standard error.

    Attributes:
        names_: The absolute path of each row's image, in the order of adding. An image that was given
            as pixels has a name made from them.
        codes_: The float16 code of each row, `(len(names_), encoder_.out_features)`, as a read-only array.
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
    codec_: TokenCodec | None
    store_name_: str
    n_fitted_: int
    _opened_gallery: Gallery

    def __init__(
        self,
        features: Features | None = None,
        encoder: Encoder | None = None,
        *,
        max_size: int | None = 640,
        value_range: tuple[float, float] | None = None,
        bands: Sequence[int] | None = None,
        max_samples: int | None = 200_000,
        refit: bool = True,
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
        self.refit = refit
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
        return self._build(images)

    def _build(self, images: Images, folders: Sequence[Path] = ()) -> Self:
        # Other threads go on with the earlier fit until this one is whole.
        fitted = copy.copy(self)._fit(images, folders)
        with self.__dict__.setdefault("_turns", fitted._turns).lock:
            self._set_at_once(vars(fitted) | {"_turns": self._turns})
        return self

    @fits_afresh
    def _fit(self, images: Images, folders: Sequence[Path]) -> Self:
        wanted = wanted_from(image_list(images), self._image_settings, folders)
        check_kind("features", self.features, Features)
        check_kind("encoder", self.encoder, Encoder)
        checks.one_of("refit", self.refit, (False, True))
        self.features_ = copy.deepcopy(self._part("features"))
        encoder = copy.deepcopy(self.encoder) or search_encoder(self.features_.out_features)
        check_same_dimension(self.features_, encoder)
        set_precision(self.precision, self.features_, encoder, self._device)
        require_room_for_records(len(wanted), Widths(encoder.out_features, MOST_BYTES))
        pictures = self._pictures([image for _, image in wanted])
        pictures.survey(device=self._device)
        source, entries = self._training_source(pictures), [entry for entry, _ in wanted]
        self._start(fitted_contents(self, encoder, source, entries, 0 if encoder.is_fitted else len(source)))
        self._remembered.offer(wanted, self._image_settings)
        return self

    def add(self, images: Images, *, save_to: FilePath | None = None) -> Self:
        """Add images. If that fails none is added, but one that is interrupted keeps those that are done.

        A file that is already there is not even read, unless its size or time has changed. If its content
        has, it is encoded again and moves to the last row. A copy of a file that is there takes its code.

        Args:
            images: Paths, PIL images, arrays or tensors.
            save_to: A folder to save the index to as the work goes on, and at its end. A failure or a kill
                then loses little of it.

        Returns:
            This index.

        Raises:
            ValueError: If `max_size`, `value_range`, `bands` or a fitted part has been changed since `fit`.
        """
        self._add(images, save_to)
        return self

    def _add(
        self,
        images: Images,
        save_to: FilePath | None,
        folders: Sequence[Path] = (),
        skip_unreadable: bool = False,
    ) -> Tally:
        with self._changing() as index:
            wanted = wanted_from(image_list(images), index._image_settings, folders)
            tally = Upkeep(index, save_to, skip_unreadable).add(wanted)
            index._remembered.offer(wanted, index._image_settings)
            return tally

    def sync(
        self,
        folder: FilePath | None = None,
        *,
        skip_unreadable: bool = False,
        save_to: FilePath | None = None,
    ) -> Self:
        """Make the index hold what a folder does: add, drop and encode again, and follow renamed files.

        Only content that it has not seen is decoded. A renamed or moved file keeps its row. Images in other
        folders stay, and so do those below a folder that is empty, as an unmounted disk's is.

        Args:
            folder: By default all that it has been synced with, or that `lasc index` was given.
            skip_unreadable: Leave out files that cannot be read, with a warning. By default they are refused.
            save_to: As for `add`.

        Returns:
            This index.

        Raises:
            ValueError: If the folder is absent or has no image. Nothing is changed then.
        """
        for fault in self._sync(folder, skip_unreadable, save_to).left_out.values():
            warnings.warn(f"skipped: {fault}", stacklevel=2)
        return self

    def _sync(self, folder: FilePath | None, skip_unreadable: bool, save_to: FilePath | None) -> Tally:
        if folder is not None and not os.fspath(folder):
            raise ValueError("the folder is an empty path, so nothing was changed; name it in full")
        with self._changing() as index:
            folders = (
                followed_folders(index._gallery.snapshot().entries()) if folder is None else [Path(folder)]
            )
            if not folders:
                raise ValueError("the index follows no folder yet; name the one that its images lie in")
            return Upkeep(index, save_to, skip_unreadable).sync(folders)

    def remove(self, images: Images) -> Self:
        """Remove images. The rows after them move up.

        Args:
            images: Entries of `names_`, paths or the images themselves. A folder stands for all images
                below it. The files need not exist any more, but each must be in the index. An empty path
                and the root folder are refused.

        Returns:
            This index.
        """
        with self._changing(needs_settings=False) as index:
            keys = [key for image in image_list(images) for key in index._keys_meant_by(image)]
            index._gallery.change(Change(removed=keys))
            index._remembered.forget(keys)
        return self

    @_on_one_fit
    def search(
        self,
        queries: Images,
        k: int = 5,
        *,
        rerank: int | None = None,
        approximate: bool = False,
        probes: int = _PROBES,
    ) -> tuple[Array, Array]:
        """Find the images most like each query. A query that is in the index finds itself first.

        If the file of a match is gone, there is a warning.

        Args:
            queries: Paths, PIL images, arrays or tensors.
            k: How many to find for each; at most `len(names_)`.
            rerank: How many of the best by code are put in the order of their local matches. By default
                10, or `k` up to 100; and 0 in an index that keeps no tokens.
            approximate: Search only the clusters of codes nearest to each query, with faiss. The first
                such search makes the clusters, and a saved index keeps them.
            probes: How many clusters that is. There are about as many as the root of the index's size.

        Returns:
            The scores and the rows of `names_`, best first. Both are `(queries, k)`: tensors for tensors,
            else NumPy arrays. A score is at most 1, or with `rerank=0` the cosine of the two codes.
        """
        gallery = self._to_search()
        if checks.integer("k", k) > len(gallery):
            raise ValueError(
                f"k={k} is more than the {len(gallery)} images in the index; lower it or add more"
            )
        queries = image_list(queries)
        found = self._searches(queries, gallery, k, self._depth(rerank, k), _probes(approximate, probes))
        scores, rows = (as_kind_of(torch.cat(parts), queries[0]) for parts in zip(*found, strict=True))
        _warn_of_missing_files([gallery.entry(row).name for row in sorted(set(rows.flatten().tolist()))])
        return scores, rows

    def duplicates(
        self, min_score: float = DEFAULT_MIN_SCORE, *, images: Images | None = None, approximate: bool = False
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Find copies, though resized, cropped, recompressed, recoloured, turned, mirrored or captioned.

        Likely pairs are read again and aligned. Files that cannot be read are left out, with a warning.

        Args:
            min_score: The least correlation of a pair's fine detail. The default keeps look-alikes apart.
            images: Those that were added as pixels, as an index stores none. Until it is closed it remembers
                about 4,000, and those need not be given.
            approximate: Take the candidates from an approximate search, which is quicker in a large index.

        Returns:
            Pairs of rows `(n, 2)`, the lower first, and their scores `(n,)`, surest first. Many copies of
            one picture are all joined by pairs, though not each with each.
        """
        pairs, scores, faults = self._duplicates(min_score, images, approximate)
        if faults:
            warnings.warn(
                f"images that were left out: {len(faults):,}; sync the index, or mount their disk. "
                f"The first: {faults[0]}",
                stacklevel=2,
            )
        return pairs, scores

    @_on_one_fit
    def _duplicates(
        self, min_score: float = DEFAULT_MIN_SCORE, images: Images | None = None, approximate: bool = False
    ) -> tuple[NDArray[np.int64], NDArray[np.float32], list[str]]:
        gallery, settings = self._gallery.snapshot(), self._image_settings
        codec = self._required_codec("duplicates").to(self._device)
        given = wanted_from([] if images is None else image_list(images), settings)
        reader = GreyReader({entry.key: image for entry, image in given}, self._remembered, settings)
        min_score = checks.between("min_score", min_score)
        candidates = Candidates(gallery, codec, _probes(approximate, _PROBES), self.progress)
        pairs, scores = Finder(candidates, lambda row: reader(gallery.names[row]), min_score).find()
        return pairs, scores, sorted(reader.faults.values())

    def evaluate(
        self, queries: Images, true_rows: Sequence[Collection[int]], *, rerank: int | None = None
    ) -> dict[str, float]:
        """Measure how well an exact search finds the true matches.

        Args:
            queries: Paths, PIL images, arrays or tensors. One that is in the index is left out of its
                own ranking, unless it is given as its own match.
            true_rows: For each query the rows of `names_` that match it. A query with none is left out,
                with a warning.
            rerank: As for `search`.

        Returns:
            `"recall_at_1"`, `"recall_at_5"` and `"recall_at_10"`, each the share of the queries with a
            true match among their first so many, and `"mean_average_precision"`.
        """
        return evaluation.summarize(list(self.rankings(queries, true_rows, rerank=rerank).values()))

    @_on_one_fit
    def rankings(
        self, queries: Images, true_rows: Sequence[Collection[int]], *, rerank: int | None = None
    ) -> dict[int, evaluation.Ranking]:
        """What `evaluate` sums up, for each query.

        Args:
            queries: As for `evaluate`.
            true_rows: As for `evaluate`.
            rerank: As for `search`.

        Returns:
            By the place of each query that has a true match: the `scores` and `rows` of its ten best
            matches, the `ranks` of its true ones, and its `average_precision`.
        """
        gallery = self._to_search()
        queries = image_list(queries)
        places = evaluation.answerable(true_rows, len(queries), len(gallery))
        queries = [queries[place] for place in places]
        own_rows = [gallery.rows.get(identify(query, self._image_settings).key) for query in queries]
        found = self._searches(queries, gallery, len(gallery), self._depth(rerank, 1), None)
        rankings = evaluation.rank(found, [true_rows[place] for place in places], own_rows)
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
        return as_kind_of(
            torch.cat(list(encode(self._coder.encoder, self._source(images), self.progress))), images[0]
        )

    @property
    def names_(self) -> list[str]:
        """The name of each row's image."""
        return self._gallery.names

    @property
    def codes_(self) -> NDArray[np.float16]:
        """The code of each row's image."""
        return self._gallery.snapshot().codes

    @property
    def _coder(self) -> Coder:
        check_is_fitted(self, "encoder_")
        return Coder(self.encoder_, self.codec_)

    @property
    def _gallery(self) -> Gallery:
        self._require_a_gallery()
        return self._opened_gallery

    def _require_a_gallery(self) -> None:
        check_is_fitted(self, "encoder_")
        if not hasattr(self, "_opened_gallery"):
            raise ValueError("this is only the model file of an index; load the folder that it lies in")

    @property
    def _contents(self) -> Contents:
        return Contents(self._coder, self.store_name_, self.n_fitted_, self._gallery)

    @_contents.setter
    def _contents(self, contents: Contents) -> None:
        names = ("encoder_", "codec_", "store_name_", "n_fitted_", "_opened_gallery")
        self._set_at_once(dict(zip(names, (*contents.coder, *contents[1:]), strict=True)))

    def _set_at_once(self, attributes: dict[str, Any]) -> None:
        """So that no other thread copies half of each fit. To free a tensor on the way would let one run."""
        kept_alive = self.__dict__.copy()
        self.__dict__.update(attributes)
        del kept_alive

    def _start(self, contents: Contents) -> None:
        """Become an index, after a fit or on being loaded."""
        self._contents = contents
        self._settings_of_fit = self._settings_of_codes()
        self._turns, self._remembered = _Turns(), Remembered()

    @contextmanager
    def _changing(self, needs_settings: bool = True) -> Iterator[Self]:
        """Wait for this thread's turn, and give a shallow copy to work on, whose contents are taken over."""
        self._require_a_gallery()
        with self._turns.lock:
            twin = copy.copy(self)
            if needs_settings:
                twin._require_settings_of_fit()
            try:
                yield twin
            finally:
                self._contents = twin._contents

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

    def _required_codec(self, what: str) -> TokenCodec:
        if self.codec_ is None:
            raise ValueError(
                f"{what} needs the images' tokens, and this index was built before they were kept; "
                "rebuild it with `lasc index build`, or with `index.fit(index.names_)`"
            )
        return self.codec_

    def _depth(self, rerank: int | None, k: int) -> int:
        if rerank is None:
            return 0 if self.codec_ is None else default_depth(k)
        if checks.integer("rerank", rerank, 0):
            self._required_codec("rerank")
        return rerank

    def _searches(
        self, queries: list[ImageLike], gallery: Snapshot, k: int, depth: int, probes: int | None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        return searches(self._source(queries), self._coder, gallery, k, depth, probes, self.progress)

    def _keys_meant_by(self, image: ImageLike) -> list[str]:
        gallery, (key, name, *_) = self._gallery, identify(image, self._image_settings)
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


def _probes(approximate: bool, probes: int) -> int | None:
    checks.integer("probes", probes)
    if approximate:
        require_faiss()
    return probes if approximate else None


def _warn_of_missing_files(names: list[str]) -> None:
    if missing := list(filter(is_missing, names)):
        warnings.warn(
            f"matches whose files are gone: {len(missing):,}, such as {missing[0]}; "
            "sync the index, or mount their disk",
            stacklevel=4,
        )
