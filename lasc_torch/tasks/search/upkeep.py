"""Change what an index holds: encode what it has not seen, refit while it is small, and save on the way."""

import copy
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

import torch

from lasc_torch._support.resources import require_memory
from lasc_torch._support.seeds import random_places, seeded
from lasc_torch.data.images.image import UnreadableImageError
from lasc_torch.storage.files import FilePath, save
from lasc_torch.tasks.search import folder, refitting
from lasc_torch.tasks.search.catalog import Change, Entry
from lasc_torch.tasks.search.identity import is_a_file_name, stamp_of
from lasc_torch.tasks.search.new_rows import NewRow, NewRows
from lasc_torch.tasks.search.planning import Plan, Survey, Wanted, plan_to_add, plan_to_sync, wanted_from
from lasc_torch.tasks.search.store import Records, Widths

if TYPE_CHECKING:
    from lasc_torch.tasks.search.index import ImageIndex

_SAMPLED_AHEAD = 400
_WORK_FOR_A_SAVE = 20
"""Between two saves lies this many times the time that the earlier one took."""

Planner = Callable[[Collection[Entry]], Plan]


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
        index: A shallow copy that no other thread sees. A refit exchanges its contents.
        save_to: A folder that it is saved to as the work goes on.
        skip_unreadable: Leave out the files that cannot be read.
    """

    def __init__(
        self, index: "ImageIndex", save_to: FilePath | None = None, skip_unreadable: bool = False
    ) -> None:
        if save_to is not None:
            folder.require_room_for_index(Path(save_to))
        self._index = index
        self._save_to = save_to
        self._skips = skip_unreadable
        self._tally = Tally()
        self._next_save = 0.0

    def add(self, wanted: Wanted) -> Tally:
        """Have it hold these images as they are now."""
        like = [entry for entry, _ in wanted]
        return self._carry_out(lambda held: plan_to_add(wanted, held, self._tally.left_out), like)

    def sync(self, folders: Sequence[Path]) -> Tally:
        """Have it hold what these folders do."""
        settings, left_out = self._index._image_settings, self._tally.left_out
        return self._carry_out(lambda held: plan_to_sync(Survey(folders, held, settings), held, left_out))

    def _carry_out(self, plan_for: Planner, like: list[Entry] | None = None) -> Tally:
        """Plan for all rows, or for those `like` some; and afresh after a bad file or a new dictionary."""
        is_done, left_out = False, self._tally.left_out
        while not is_done:
            try:
                is_done = self._attempt(plan_for, like)
            except UnreadableImageError as error:
                faults = {os.path.abspath(str(error.inputs[at])): why for at, why in error.faults.items()}
                if not self._skips or faults.keys() <= left_out.keys():
                    raise
                left_out.update(faults)
        self._save()
        return self._tally

    def _attempt(self, plan_for: Planner, like: list[Entry] | None) -> bool:
        """Whether all is done."""
        index, contents = self._index, self._index._contents
        rows = contents.gallery.snapshot()
        held = dict(enumerate(rows.entries())) if like is None else rows.entries_like(like)
        plan = plan_for(held.values())
        require_room_for_records(len(plan.added), contents.gallery.widths)
        n_more = sum(entry.key not in contents.gallery for entry, _ in plan.added)
        total = len(rows) - len(plan.removed) + n_more
        new, is_due = NewRows(plan.added, rows, held), refitting.is_due(index, total)
        if is_due and not refitting.is_small(total):
            # Too many come to encode them twice, so a sample stands for them.
            self._commit(plan, [])
            chosen = random_places(len(plan.added), _SAMPLED_AHEAD, seeded(0)).tolist()
            index._contents = refitting.refitted(index, total, [plan.added[place][1] for place in chosen])
            if index.store_name_ != contents.store_name:
                return False
            plan, is_due = Plan(), False
        source = index._source(new.unseen) if new.unseen else None
        if source and is_due:
            source.keeping = "all"
        batches = contents.coder.records(source, index.progress) if source else ()
        is_done = self._apply(plan, new.made_from(batches))
        if is_done and is_due:
            index._contents = refitting.refitted(index, total, described=source)
        return is_done

    def _apply(self, plan: Plan, new_rows: Iterator[NewRow]) -> bool:
        """Whether all is done. It is not if a save has brought another writer's dictionary."""
        store_name = self._index.store_name_
        waiting: list[NewRow] = []
        try:
            for row in new_rows:
                waiting.append(row)
                if row.ends_a_batch and self._save_to is not None and monotonic() >= self._next_save:
                    # Taken out first, so that an interruption cannot have them made twice.
                    due, plan, waiting = (plan, waiting), Plan(), []
                    self._commit(*due)
                    self._save()
                    if self._index.store_name_ != store_name:
                        return False
        except BaseException as error:
            if waiting and (self._save_to is not None or self._skips or isinstance(error, KeyboardInterrupt)):
                self._commit(plan, waiting)
                self._save()
            raise
        self._commit(plan, waiting)
        return True

    def _commit(self, plan: Plan, new_rows: list[NewRow]) -> None:
        """Make the plan's changes to the rows that are held, and add these."""
        gallery, tally = self._index._gallery, self._tally
        names = {key: entry.name for key in plan.relabelled if (entry := gallery.get(key))}
        tally.renamed |= {each.key for key, each in plan.relabelled.items() if each.name != names[key]}
        tally.removed |= set(plan.removed)
        gallery.keep(plan.kept)
        gallery.relabel(plan.relabelled)
        if plan.removed:
            gallery.change(Change(removed=plan.removed))
        if new_rows:
            for row in new_rows:
                (tally.changed if row.entry.key in gallery else tally.added).add(row.entry.key)
            records = Records.joined(row.record for row in new_rows)
            gallery.change(Change.adding(row.entry for row in new_rows), *records)

    def _save(self) -> None:
        if self._save_to is not None:
            start = monotonic()
            save(self._index, self._save_to)
            self._next_save = monotonic() + _WORK_FOR_A_SAVE * (monotonic() - start)


def require_room_for_records(n_images: int, widths: Widths) -> None:
    """Refuse now, before the long work, more than memory would hold."""
    n_bytes = n_images * (2 * widths.codes + widths.details)
    require_memory(
        "holding the new codes", n_bytes, torch.device("cpu"), "add the images in parts, and save after each"
    )


def catch_up(index: "ImageIndex", path: Path) -> None:
    """Take on the dictionary and the rows in a folder, and make there the changes that it has missed."""
    mine, theirs = index._gallery, copy.copy(index)
    theirs._contents = folder.read_contents(path)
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
    index._contents = theirs._contents
