"""Change what an index holds: encode what it has not seen, refit while it is small, and save on the way."""

import copy
import os
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

import numpy as np
import torch

from lasc_torch._support.resources import require_memory
from lasc_torch._support.seeds import random_places, seeded
from lasc_torch.data.images.image import ImageLike, UnreadableImageError
from lasc_torch.data.images.loading import map_in_threads
from lasc_torch.learning.estimator import seed_from
from lasc_torch.learning.precision import full_precision
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.storage.files import FilePath, save
from lasc_torch.tasks.search import folder
from lasc_torch.tasks.search.catalog import Change, Entry
from lasc_torch.tasks.search.describing import Coder
from lasc_torch.tasks.search.fitting import fit_encoder, fitted_codec
from lasc_torch.tasks.search.identity import as_it_is_now, is_a_file_name, stamp_of, with_digest
from lasc_torch.tasks.search.planning import Plan, Survey, Wanted, plan_to_add, plan_to_sync, wanted_from
from lasc_torch.tasks.search.snapshot import Snapshot
from lasc_torch.tasks.search.store import Records, Widths

if TYPE_CHECKING:
    from lasc_torch.tasks.search.index import ImageIndex

GROWTH = 3
MOST_ENCODED_AGAIN = 1500
"""The default network takes about a minute for so many, on two cores."""
_SAMPLED_AHEAD = 400
_WORK_FOR_A_SAVE = 20
"""Between two saves lies this many times the time that the earlier one took."""


@dataclass
class Tally:
    """The keys of the rows that were changed in each way, and why files were left out, by their names."""

    added: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    renamed: set[str] = field(default_factory=set)
    removed: set[str] = field(default_factory=set)
    left_out: dict[str, str] = field(default_factory=dict)


class Upkeep:
    """One call that changes an index. The caller holds its turn.

    Args:
        index: A shallow copy that no other thread sees. A refit exchanges its dictionaries and its gallery.
        save_to: A folder that it is saved to as the work goes on.
    """

    def __init__(self, index: "ImageIndex", save_to: FilePath | None = None) -> None:
        if save_to is not None:
            folder.require_room_for_index(Path(save_to))
        self.tally = Tally()
        self._index = index
        self._save_to = save_to
        self._next_save = 0.0
        self._keeps_work_on_failure = save_to is not None

    def fill(self, wanted: Wanted, source: ImageSource) -> None:
        """Give an empty index its first rows."""
        entries = map_in_threads(with_digest, [entry for entry, _ in wanted])
        blocks = list(self._index._coder.records(source, self._index.progress))
        self._index._gallery.change(Change.adding(entries), *map(torch.cat, zip(*blocks, strict=True)))

    def add(self, wanted: Wanted) -> None:
        """Have it hold these images as they are now."""
        self._carry_out(partial(plan_to_add, wanted), like=[entry for entry, _ in wanted])

    def sync(self, folders: Sequence[Path], skip_unreadable: bool) -> None:
        """Have it hold what these folders do."""
        settings, left_out = self._index._image_settings, self.tally.left_out
        self._keeps_work_on_failure |= skip_unreadable
        while True:
            try:
                self._carry_out(lambda held: plan_to_sync(Survey(folders, held, settings), held, left_out))
                return
            except UnreadableImageError as error:
                faults = {str(error.inputs[place]): fault for place, fault in error.faults.items()}
                if not skip_unreadable or faults.keys() <= left_out.keys():
                    raise
                left_out.update(faults)

    def _carry_out(
        self, plan_for: Callable[[Collection[Entry]], Plan], like: list[Entry] | None = None
    ) -> None:
        """Plan for all rows, or for those `like` some. If the dictionary changes on the way, plan afresh."""
        index, is_done = self._index, False
        while not is_done:
            rows = index._gallery.snapshot()
            held = dict(enumerate(rows.entries())) if like is None else rows.entries_like(like)
            plan = plan_for(held.values())
            total = (
                len(rows) - len(plan.removed) + sum(each.key not in index._gallery for each, _ in plan.added)
            )
            is_due = index.refit and 0 < GROWTH * index.n_fitted_ <= total and len(rows) <= MOST_ENCODED_AGAIN
            if is_due and total > MOST_ENCODED_AGAIN:
                # Too many come to encode them twice, so a sample stands for them.
                self._commit(plan, [], [])
                chosen = random_places(len(plan.added), _SAMPLED_AHEAD, seeded(0)).tolist()
                if self._refit(total, ahead=[plan.added[place][1] for place in chosen]):
                    continue
                is_due = False
            source = self._source(plan, held, keeps_descriptors=is_due)
            is_done = self._apply(plan, rows, held, source)
            if is_done and is_due:
                self._refit(total, described=source)
        self._save()

    def _source(self, plan: Plan, held: dict[int, Entry], keeps_descriptors: bool) -> ImageSource | None:
        """The images to encode: the first of each content that is not held."""
        seen, images = {entry.digest for entry in held.values()}, []
        for entry, image in plan.added:
            if not entry.digest or entry.digest not in seen:
                seen.add(entry.digest)
                images.append(image)
        require_room_for_records(len(plan.added), self._index._gallery.widths)
        source = self._index._source(images) if images else None
        if source and keeps_descriptors:
            source.keeping = "all"
        return source

    def _apply(self, plan: Plan, rows: Snapshot, held: dict[int, Entry], source: ImageSource | None) -> bool:
        """Whether all is done. It is not if a save has brought another writer's dictionary."""
        index, store_name = self._index, self._index.store_name_
        entries: list[Entry] = []
        records: list[Records] = []
        try:
            for entry, record, ends_a_batch in self._new_rows(plan, rows, held, source):
                records.append(record)
                entries.append(entry)
                if ends_a_batch and self._save_to is not None and monotonic() >= self._next_save:
                    self._commit(plan, entries, records)
                    self._save()
                    if index.store_name_ != store_name:
                        return False
        except BaseException as error:
            if (self._keeps_work_on_failure or isinstance(error, KeyboardInterrupt)) and entries:
                self._commit(plan, entries, records)
                self._save()
            raise
        self._commit(plan, entries, records)
        return True

    def _new_rows(
        self, plan: Plan, rows: Snapshot, held: dict[int, Entry], source: ImageSource | None
    ) -> Iterator[tuple[Entry, Records, bool]]:
        """Each added entry with its record, and whether the next will have to be waited for."""
        if not plan.added:
            return
        row_of = {entry.digest: row for row, entry in held.items() if entry.digest}
        made: dict[str, Records] = {}
        blocks = self._index._coder.records(source, self._index.progress) if source else iter(())
        encoded = (
            (block.rows(slice(row, row + 1)), row + 1 == len(block.codes))
            for block in blocks
            for row in range(len(block.codes))
        )
        entries = [entry for entry, _ in plan.added]
        for planned, entry in zip(entries, map_in_threads(with_digest, entries), strict=True):
            if planned.digest in row_of:
                yield entry, rows.records(np.array([row_of[planned.digest]])), False
            elif planned.digest in made:
                yield entry, made[planned.digest], False
            else:
                record, ends_a_batch = next(encoded)
                if planned.digest:
                    made[planned.digest] = record
                yield entry, record, ends_a_batch
        # This lets a progress bar come to its end.
        next(encoded, None)

    def _commit(self, plan: Plan, entries: list[Entry], records: list[Records]) -> None:
        """Make the plan's cheap changes and add these rows. Each is crossed off, so that it is made once."""
        gallery, tally = self._index._gallery, self.tally
        cheap, plan.kept, plan.relabelled, plan.removed = copy.copy(plan), [], {}, []
        names = {key: entry.name for key in cheap.relabelled if (entry := gallery.get(key))}
        tally.renamed |= {each.key for key, each in cheap.relabelled.items() if each.name != names[key]}
        tally.removed |= set(cheap.removed)
        gallery.keep(cheap.kept)
        gallery.relabel(cheap.relabelled)
        if cheap.removed:
            gallery.change(Change(removed=cheap.removed))
        if entries:
            for entry in entries:
                (tally.changed if entry.key in gallery else tally.added).add(entry.key)
            columns = map(torch.cat, zip(*records[: len(entries)], strict=True))
            gallery.change(Change.adding(entries), *columns)
        entries.clear()
        records.clear()

    def _save(self) -> None:
        if self._save_to is not None:
            start = monotonic()
            save(self._index, self._save_to)
            self._next_save = monotonic() + _WORK_FOR_A_SAVE * (monotonic() - start)

    def _refit(
        self, total: int, ahead: Sequence[ImageLike] = (), described: ImageSource | None = None
    ) -> bool:
        """Fit new dictionaries and encode every row again, if all can be read. Say whether they could.

        Args:
            total: How many images the dictionaries then stand for.
            ahead: More images to fit on.
            described: A source whose kept descriptors need not be computed again.
        """
        index = self._index
        held = index._gallery.snapshot().entries()
        if not all(is_a_file_name(entry.name) for entry in held):
            return False
        wanted: Wanted = [(as_it_is_now(entry), entry.name) for entry in held]
        pictures = index._pictures([*(name for _, name in wanted), *ahead])
        faults = {row: f"{entry.name} is gone" for row, (entry, _) in enumerate(wanted) if not entry.stamp}
        try:
            if not faults:
                pictures.survey(device=index._device)
        except UnreadableImageError as error:
            if min(error.faults) >= len(held):
                raise
            faults.update(error.faults)
        if faults:
            warnings.warn(
                "the index has outgrown its dictionary, which stays until all its images can be read again; "
                f"sync it, or remove them: {faults[min(faults)]}",
                stacklevel=2,
            )
            return False
        source = ImageSource(pictures, index.features_, index._device, "all")
        if described is not None:
            place_of = {entry.name: place for place, entry in enumerate(held) if entry == wanted[place][0]}
            for (features, its_place), bag in described.kept.items():
                place = place_of.get(os.path.abspath(str(described.pictures.images[its_place])))
                if place is not None:
                    source.kept[features, place] = bag
        refitted, seed = copy.copy(index), seed_from(index.random_state)
        encoder = type(index.encoder_)(**index.encoder_.settings())
        with full_precision():
            fit_encoder(encoder, source, seed, index.max_samples, index.progress)
            refitted._start_over(Coder(encoder, fitted_codec(source, seed)), folder.new_store_name(), total)
            Upkeep(refitted).fill(wanted, source.select(range(len(held))))
        refitted._gallery.succeed(index._gallery)
        index.__dict__.update(vars(refitted))
        return True


def require_room_for_records(n_images: int, widths: Widths) -> None:
    """Refuse now, before the long work, more than memory would hold."""
    n_bytes = n_images * (2 * widths.codes + widths.details)
    require_memory(
        "holding the new codes", n_bytes, torch.device("cpu"), "add the images in parts, and save after each"
    )


def catch_up(index: "ImageIndex", path: Path) -> None:
    """Take on the dictionary and the rows in a folder, and make there the changes that it has missed."""
    mine, theirs = index._gallery, copy.copy(index)
    coder, store_name, n_fitted = folder.read_dictionaries(path)
    theirs._start_over(coder, store_name, n_fitted).open(folder.store_in(path, store_name))
    visit = mine.last_visit(path)
    assert visit is not None
    removed, entries = mine.missed_by(visit[0], theirs._gallery)
    entries = [entry for entry in entries if theirs._gallery.get(entry.key) != entry]
    lost = [entry.name for entry in entries if not (is_a_file_name(entry.name) and stamp_of(entry.name))]
    if lost:
        raise OSError(
            f"{path} has another dictionary by now, and {lost[0]} is no file that could be encoded with it; "
            "open the index again and repeat the change, or save to another folder"
        )
    theirs._gallery.change(Change(removed=removed))
    depths = {entry.name: entry.depth for entry in entries}
    wanted = wanted_from(depths, index._image_settings)
    Upkeep(theirs).add([(entry._replace(depth=depths[entry.name]), image) for entry, image in wanted])
    theirs._gallery.succeed(mine)
    index.__dict__.update(vars(theirs))
