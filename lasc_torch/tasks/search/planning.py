"""What it takes to bring some images, or all in a folder, into an index. Nothing here decodes an image."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lasc_torch.data.folders import IMAGES, files_below
from lasc_torch.data.images.image import ImageLike, ImageSettings
from lasc_torch.data.images.loading import map_in_threads
from lasc_torch.tasks.search.catalog import Entry
from lasc_torch.tasks.search.identity import (
    first_keys,
    identify,
    is_a_file_name,
    is_within,
    size_in,
    stamp_of,
    with_digest,
)

Wanted = list[tuple[Entry, ImageLike]]
"""Images that the index is to hold, each once, with their entries."""


@dataclass
class Plan:
    """Changes to the rows that an index holds.

    Attributes:
        kept: The keys of the wanted images that it holds as they are.
        relabelled: New entries for rows whose pictures are the same, by their present keys.
        removed: The keys of the rows to drop.
        added: The new rows, in order. One with a key that is held takes the place of that row.
    """

    kept: list[str] = field(default_factory=list)
    relabelled: dict[str, Entry] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    added: Wanted = field(default_factory=list)


def wanted_from(images: Iterable[ImageLike], settings: ImageSettings, folders: Sequence[Path] = ()) -> Wanted:
    """The images without repeats. Those within `folders` are noted as found there, for `sync` to follow."""
    outermost_first = sorted(map(os.path.abspath, folders), key=len)
    first_by_key: dict[str, tuple[Entry, ImageLike]] = {}
    for image in images:
        entry = identify(image, settings)
        folder = next((each for each in outermost_first if is_within(entry.name, each)), entry.name)
        depth = entry.name.count(os.sep) - folder.rstrip(os.sep).count(os.sep)
        first_by_key.setdefault(entry.key, (entry._replace(depth=depth), image))
    repeats = first_keys(entry for entry, _ in first_by_key.values())
    return [each for key, each in first_by_key.items() if key not in repeats]


def followed_folders(entries: Iterable[Entry]) -> list[Path]:
    """The folders in which these were found."""
    return list(map(Path, sorted({_followed_folder(entry) for entry in entries if entry.depth})))


def plan_to_add(
    wanted: Wanted, held: Collection[Entry], left_out: Collection[str], gone: Collection[str] = ()
) -> Plan:
    """Plan for the wanted images to be among the `held`, but for the files of the names in `left_out`.

    One may take over a row whose key is in `gone`.
    """
    plan, by_key = Plan(), {entry.key: entry for entry in held}
    unseen = []
    for entry, image in _under_held_keys(wanted, by_key, set(gone)):
        if entry.name in left_out:
            continue
        earlier = by_key.get(entry.key)
        if earlier and earlier.name == entry.name:
            entry = entry._replace(depth=max(entry.depth, earlier.depth))
        if earlier and earlier.stamp == entry.stamp:
            _keep(plan, earlier, entry._replace(digest=earlier.digest))
        else:
            unseen.append((entry, image))
    if not unseen:
        return plan
    # Only a file of a size that comes twice can be one that has been seen.
    sizes = Counter(size_in(each.stamp) for each in (*held, *(entry for entry, _ in unseen)))
    hashed = map_in_threads(
        lambda each: with_digest(each[0]) if sizes[size_in(each[0].stamp)] > 1 else each[0], unseen
    )
    leavers = defaultdict(list)
    for key in gone:
        leavers[by_key[key].digest or _likeness(by_key[key])].append(by_key[key])
    for entry, (_, image) in zip(hashed, unseen, strict=True):
        earlier = by_key.get(entry.key)
        if earlier and entry.digest and earlier.digest == entry.digest:
            _keep(plan, earlier, entry)
        elif not earlier and (origins := leavers[entry.digest] or leavers[_likeness(entry)]):
            plan.relabelled[origins.pop(0).key] = entry
        else:
            plan.added.append((entry, image))
    return plan


def _under_held_keys(wanted: Wanted, held: dict[str, Entry], gone: set[str]) -> Wanted:
    """A file that is held under another of its real paths takes that key."""
    new = [entry for entry, _ in wanted if entry.key not in held]
    stamps = {entry.stamp for entry in new}
    keys = first_keys(
        [*(each for each in held.values() if each.stamp in stamps and each.key not in gone), *new]
    )
    return [
        (entry._replace(key=keys[entry.key]) if entry.key in keys and entry.key not in held else entry, image)
        for entry, image in wanted
    ]


def _keep(plan: Plan, earlier: Entry, entry: Entry) -> None:
    """A row keeps its name for as long as that leads to its file."""
    if (
        entry.name != earlier.name
        and os.path.realpath(earlier.name) == earlier.key
        and stamp_of(earlier.name)
    ):
        entry = entry._replace(name=earlier.name, depth=earlier.depth)
    if entry == earlier:
        plan.kept.append(entry.key)
    else:
        plan.relabelled[earlier.key] = entry


def _likeness(entry: Entry) -> str:
    """What stands in for the digest of a row that has none: a move keeps a file's name, size and time."""
    return f"{os.path.basename(entry.name)} {entry.stamp}"


class Survey:
    """The files in some folders, beside the rows that an index holds of them.

    Attributes:
        wanted: The images that are there. Hidden ones count if they are held already.
        gone: The keys of the rows whose files are not where they were, in these folders or in others.
        deleted: Those of them that are to be dropped unless they turn up under another name.
        out_of_reach: For the others in these folders, the folder that is absent or empty.

    Raises:
        ValueError: If none of the folders has an image.
    """

    def __init__(self, folders: Sequence[Path], held: Collection[Entry], settings: ImageSettings) -> None:
        listed = {folder: files_below(folder, IMAGES) if folder.is_dir() else [] for folder in folders}
        present = [folder for folder in folders if any(map(os.path.exists, listed[folder]))]
        if not present:
            raise ValueError(
                f"{', '.join(map(str, folders))}: no image is there, so nothing was changed. Is a disk not "
                "mounted? Name the folder where the images are now, or remove this one from the index"
            )
        places = {spell(folder) for folder in folders for spell in (os.path.abspath, os.path.realpath)}
        files = [entry for entry in held if is_a_file_name(entry.name)]
        within = {
            entry.key
            for entry in files
            if any(is_within(entry.name, place) or is_within(entry.key, place) for place in places)
        }
        names = [entry.name for entry in files if entry.key in within]
        paths = dict.fromkeys(
            [*names, *(os.path.abspath(path) for folder in present for path in listed[folder])]
        )
        self.wanted = [each for each in wanted_from(paths, settings, present) if each[0].stamp]
        found = {entry.key for entry, _ in self.wanted}
        lost = [entry for entry in files if entry.key not in found]
        self.gone = [entry.key for entry in lost if entry.key in within or not stamp_of(entry.name)]
        empty = [os.path.abspath(folder) for folder in folders if folder not in present]
        reasons = {entry.key: _unreachable_folder(entry, empty) for entry in lost if entry.key in within}
        self.deleted = [key for key, folder in reasons.items() if folder is None]
        self.out_of_reach = {key: folder for key, folder in reasons.items() if folder is not None}


def plan_to_sync(survey: Survey, held: Collection[Entry], left_out: Collection[str]) -> Plan:
    """Plan for the index to hold what the folders do, but for the files of these names."""
    digestless = {entry.key: entry for entry in held if not entry.digest}
    plan = plan_to_add(survey.wanted, held, left_out, survey.gone)
    # With a digest, the next renaming can be followed.
    rows = {key: digestless[key] for key in plan.kept if key in digestless} | plan.relabelled
    hashed = zip(rows, map_in_threads(with_digest, list(rows.values())), strict=True)
    plan.relabelled |= {key: entry for key, entry in hashed if entry.digest}
    plan.removed = [key for key in survey.deleted if key not in plan.relabelled]
    spared = Counter(folder for key, folder in survey.out_of_reach.items() if key not in plan.relabelled)
    for folder, count in spared.items():
        warnings.warn(
            f"{folder} is absent or empty, as a disk that is not mounted is, so its {count:,} images stay "
            "in the index; if they are gone for good, remove that folder from it",
            stacklevel=2,
        )
    return plan


def _followed_folder(entry: Entry) -> str:
    return entry.name.rsplit(os.sep, entry.depth)[0] or os.sep


def _unreachable_folder(entry: Entry, empty_folders: Sequence[str]) -> str | None:
    """The folder on which a missing file may still lie, unseen. None if the file has been deleted."""
    if stamp_of(entry.name):
        # Its name now leads to another file.
        return None
    for folder in empty_folders:
        if is_within(entry.name, folder):
            return folder
    if entry.depth and not os.path.isdir(_followed_folder(entry)):
        return _followed_folder(entry)
    is_a_link = os.path.islink(entry.name)
    folder = os.path.dirname(entry.key if is_a_link else entry.name)
    while not is_a_link and not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    try:
        with os.scandir(folder) as entries:
            return None if any(entries) else folder
    except NotADirectoryError:
        return None
    except OSError:
        return folder
